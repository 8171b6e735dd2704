//! Why a request is not served. It stays typed until [`crate::http`] renders it.

mod advice;
mod answers;
mod no_answer;
mod refusal;

pub(crate) use self::{advice::SafeRetry, refusal::Charged};
pub use self::{answers::Problem, no_answer::NoAnswer, refusal::Refusal};
