//! `reconcile`, on local chains.
