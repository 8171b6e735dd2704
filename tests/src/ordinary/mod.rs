//! Ordinary traffic, which every guard and the proxy must get right with no setting. Each check makes its own payer.

mod app;
mod callers;
mod charges;
mod delivery;
mod visitor;

pub use self::{
    app::{Site, app},
    delivery::a_download_that_is_lost_behind_nginx_is_handed_over,
};

/// Runs every check that needs no other server.
pub async fn check_all(site: &Site) {
    charges::a_retry_with_new_incidental_headers_is_charged_once(site).await;
    charges::a_retry_on_other_terms_is_charged_once(site).await;
    charges::a_dearer_retry_is_told_once(site).await;
    charges::a_named_retry_on_other_terms_gets_the_receipt(site).await;
    charges::an_empty_wallet_gets_no_402(site).await;
    charges::a_post_whose_buyer_hangs_up_is_done_once_and_paid(site).await;
    charges::a_paid_redirect_can_be_followed(site).await;
    callers::another_user_of_the_wallet_gets_a_run_of_its_own_and_no_second_response(site).await;
    callers::the_apps_own_answer_leaves_the_purchase_as_it_was(site).await;
    callers::a_guessable_identifier_needs_proof(site).await;
    callers::a_stranger_never_gets_the_stored_bytes(site).await;
    delivery::a_response_that_does_not_suit_gives_way_to_a_free_run(site).await;
    delivery::a_paid_500_gets_a_free_run(site).await;
    delivery::a_response_in_the_send_queue_is_not_delivered(site).await;
    delivery::a_stream_that_is_read_to_its_last_event_is_delivered(site).await;
}
