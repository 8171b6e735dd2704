//! The cookies that can tell one user from another.

use http::{HeaderMap, header};

/// Set by analytics, load balancers and bot filters, which change them as they please. A `*` stands for any rest.
#[rustfmt::skip]
const IMPERSONAL: &[&str] = &[
    // Analytics and advertising.
    "_ga", "_ga_*", "_gid", "_gat", "_gat_*", "_gac_*", "_gcl_*", "__utm*", "__gads", "__gpi", "_fbp", "_fbc", "_hj*",
    "_clck", "_clsk", "_uetsid", "_uetvid", "ajs_anonymous_id", "ajs_user_id", "amplitude_id*", "AMP_*",
    "mp_*_mixpanel", "ph_*_posthog", "_pk_*", "__hstc", "__hssc", "__hssrc", "hubspotutk", "_dd_s", "_ttp", "_ym_*",
    "_pin_unauth", "_rdt_uuid", "AMCV_*", "AMCVS_*", "ai_user", "ai_session", "__stripe_mid", "__stripe_sid",
    // Load balancers. Not `AWSELBAuthSessionCookie`, which is a login.
    "AWSALB", "AWSALBCORS", "AWSALBTG", "AWSALBTGCORS", "AWSALBAPP-*", "AWSELB", "AWSELBCORS", "GCLB", "GCILB",
    "ARRAffinity*", "ApplicationGatewayAffinity*", "ASLBSA*", "BIGipServer*", "SERVERID", "ROUTEID", "INGRESSCOOKIE",
    "heroku-session-affinity", "__cflb",
    // Bot filters.
    "__cf_bm", "_cfuvid", "__cfruid", "cf_clearance", "incap_ses_*", "visid_incap_*", "ak_bmsc", "bm_sv", "bm_sz", "_abck",
];

pub(super) fn is_impersonal(name: &[u8]) -> bool {
    IMPERSONAL.iter().any(|known| match known.split_once('*') {
        Some((start, end)) => name.starts_with(start.as_bytes()) && name.ends_with(end.as_bytes()),
        None => name == known.as_bytes(),
    })
}

/// A request's cookies as names and values, sorted by name alone: of two with one name, an app reads the first.
pub(super) fn sent(request: &HeaderMap) -> Vec<(&[u8], &[u8])> {
    let pairs =
        request.get_all(header::COOKIE).iter().flat_map(|it| it.as_bytes().split(|byte| *byte == b';'));
    let mut cookies: Vec<_> = pairs.filter(|pair| !pair.trim_ascii().is_empty()).map(split).collect();
    cookies.sort_by_key(|(name, _)| *name);
    cookies
}

/// Whether a response sets a cookie that may be part of the goods.
pub(crate) fn sets_personal_cookie(response: &HeaderMap) -> bool {
    response.get_all(header::SET_COOKIE).iter().any(|cookie| !is_impersonal(split(cookie.as_bytes()).0))
}

fn split(pair: &[u8]) -> (&[u8], &[u8]) {
    let mut halves = pair.splitn(2, |byte| *byte == b'=').map(<[u8]>::trim_ascii);
    (halves.next().unwrap_or_default(), halves.next().unwrap_or_default())
}
