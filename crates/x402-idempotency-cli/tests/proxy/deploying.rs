//! The packages, and the files that the page on deploying shows.
