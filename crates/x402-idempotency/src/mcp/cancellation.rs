use crate::base::Signals;

/// In a paid request's extensions, it lets a server pass on a cancellation that may be another client's. Make one
/// for each request.
#[derive(Clone, Debug, Default)]
pub struct Cancellation(pub(crate) Signals);

impl Cancellation {
    /// The request is still answered, but its response counts as shown in part. So the purchase stays owed, and goes to
    /// its payer's retry as often as a response that broke off would.
    pub fn suspect(&self) {
        self.0.suspect_leaving();
    }
}
