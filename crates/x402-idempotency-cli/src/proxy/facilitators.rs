//! Gives each facilitator its own credentials, and no other's.

use x402_idempotency::BoxError;
use x402_idempotency_proxy::Facilitator;

use crate::arguments::ProxyOptions;

pub fn of(options: &ProxyOptions) -> Result<Vec<Facilitator>, BoxError> {
    let urls: Vec<_> = given(&options.facilitator).collect();
    let headers = given(&options.facilitator_header)
        .map(|header| owned(&urls, header, "--facilitator-header", "Name: value"))
        .collect::<Result<Vec<_>, _>>()?;
    let key_id = options.coinbase_key_id.as_deref().map(|id| owned(&urls, id, "--coinbase-key-id", "ID"));
    let key = key_id.transpose()?.zip(options.coinbase_key_secret.as_deref());
    let facilitator = |url: &&str| {
        let mut facilitator = Facilitator::new(url)?;
        for (_, header) in headers.iter().filter(|(owner, _)| owner == url) {
            let (name, value) =
                header.split_once(':').ok_or("write --facilitator-header as 'Name: value'")?;
            facilitator = facilitator.header(name.trim(), value.trim())?;
        }
        if let Some(((_, id), secret)) = key.filter(|((owner, _), _)| owner == url) {
            facilitator = facilitator.coinbase_key(id, secret)?;
        }
        Ok(facilitator)
    };
    urls.iter().map(facilitator).collect()
}

fn given(values: &[String]) -> impl Iterator<Item = &str> {
    values.iter().map(|value| value.trim()).filter(|value| !value.is_empty())
}

/// The URL that a credential is for, and the credential. Only a lone facilitator need not be named.
fn owned<'a>(urls: &[&'a str], text: &'a str, flag: &str, form: &str) -> Result<(&'a str, &'a str), String> {
    let is_url = |word: &str| word.split_once(':').is_some_and(|(_, rest)| rest.starts_with("//"));
    match (text.trim().split_once(' ').filter(|(word, _)| is_url(word)), urls) {
        (Some((named, rest)), _) => {
            let owner = urls.iter().find(|url| url.trim_end_matches('/') == named.trim_end_matches('/'));
            let unknown = || format!("the URL in {flag} is no facilitator's. Spell it as in --facilitator");
            Ok((owner.ok_or_else(unknown)?, rest))
        }
        (None, [only]) => Ok((only, text)),
        (None, _) => Err(format!("say which --facilitator is to get {flag}: write it as 'URL {form}'")),
    }
}
