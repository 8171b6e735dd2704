//! What a facilitator's `errorReason` proves. The set is open, so an unlisted code proves nothing.

/// It proves nothing of an earlier presentation: a facilitator can say it when its node fails.
pub(crate) fn is_bad_signature(reason: &str) -> bool {
    matches!(
        reason,
        "invalid_signature"
            | "invalid_exact_evm_signature"
            | "invalid_exact_evm_payload_signature"
            | "invalid_permit2_signature"
            | "invalid_exact_svm_payload_signature_invalid"
    )
}

/// This one call sent nothing to the chain. An earlier call may have: expiry and balance are
/// checked before the nonce.
pub(super) fn is_definite_refusal(reason: &str) -> bool {
    // Coinbase and the Go facilitator have Solana's codes under its name.
    let respelt =
        reason.strip_prefix("invalid_exact_solana_").map(|code| format!("invalid_exact_svm_{code}"));
    let reason = respelt.as_deref().unwrap_or(reason);
    is_bad_signature(reason)
        || REFUSALS
            .iter()
            .any(|(prefix, codes)| reason.strip_prefix(prefix).is_some_and(|code| codes.contains(&code)))
}

const REFUSALS: &[(&str, &[&str])] = &[
    (
        "",
        &[
            "insufficient_funds",
            "invalid_network",
            "invalid_scheme",
            "unsupported_scheme",
            "invalid_x402_version",
            "invalid_payment_requirements",
            "network_mismatch",
            "missing_eip712_domain",
            "unsupported_payload_type",
            "fee_payer_not_managed_by_facilitator",
            "invalid_exact_svm_payload",
        ],
    ),
    (
        "invalid_exact_evm_payload_",
        &[
            "recipient_mismatch",
            "undeployed_smart_wallet",
            "authorization_valid_after",
            "authorization_valid_before",
            "authorization_value_mismatch",
        ],
    ),
    (
        "invalid_exact_evm_",
        &[
            "scheme",
            "network_mismatch",
            "missing_eip712_domain",
            "recipient_mismatch",
            "authorization_value",
            "token_name_mismatch",
            "token_version_mismatch",
            "eip3009_not_supported",
            "insufficient_balance",
        ],
    ),
    ("invalid_permit2_", &["spender", "recipient_mismatch"]),
    (
        "permit2_",
        &[
            "deadline_expired",
            "not_yet_valid",
            "amount_mismatch",
            "token_mismatch",
            "allowance_required",
            "insufficient_balance",
        ],
    ),
    // Solana's checks of the transaction as it is written. A failed simulation is not among them, since that
    // is also the answer to a transaction that has landed.
    (
        "invalid_exact_svm_",
        &[
            "extra_field",
            "fee_payer_mismatch",
            "invalid_fee_payer",
            "fee_payer_not_managed_by_facilitator",
            "network_mismatch",
            "unsupported_scheme",
        ],
    ),
    (
        "invalid_exact_svm_payload_",
        &[
            "amount_insufficient",
            "amount_mismatch",
            "excessive_signers",
            "memo_count",
            "memo_mismatch",
            "mint_mismatch",
            "missing_fee_payer",
            "no_transfer_instruction",
            "recipient_mismatch",
            "transaction",
            "transaction_could_not_be_decoded",
            "transaction_fee_payer_transferring_funds",
            "unknown_fourth_instruction",
            "unknown_fifth_instruction",
            "unknown_sixth_instruction",
            "unknown_seventh_instruction",
            "unknown_optional_instruction",
        ],
    ),
    (
        "invalid_exact_svm_payload_transaction_instructions_",
        &[
            "length",
            "compute_limit_instruction",
            "compute_limit_instruction_too_high",
            "compute_price_instruction",
            "compute_price_instruction_too_high",
        ],
    ),
    // Coinbase's older checks of the same kind.
    (
        "invalid_exact_svm_payload_transaction_",
        &[
            "amount_mismatch",
            "cannot_derive_receiver_ata",
            "create_ata_instruction",
            "create_ata_instruction_incorrect_asset",
            "create_ata_instruction_incorrect_payee",
            "fee_payer_included_in_instruction_accounts",
            "instruction_not_spl_token_transfer_checked",
            "instruction_not_token_2022_transfer_checked",
            "instructions",
            "not_a_transfer_instruction",
            "receiver_ata_not_found",
            "sender_ata_not_found",
            "transfer_to_incorrect_ata",
        ],
    ),
    // Coinbase's facilitator gives each of these from verify too, and screens before it settles.
    (
        "",
        &[
            "amount_too_low",
            "invalid_amount",
            "invalid_bazaar_extension",
            "kyt_risk_detected",
            "permit2_disabled",
            "request_blocked_by_location",
            "self_send_not_allowed",
        ],
    ),
    (
        "invalid_exact_evm_",
        &[
            "extra_field",
            "failed_to_parse_signature",
            "insufficient_funds",
            "payload_authorization_from_address_kyt",
            "payload_authorization_to_address_kyt",
            "payload_authorization_typed_data_message",
            "payload_authorization_value",
            "payload_authorization_value_too_low",
            "payload_missing_signature",
            "payload_signature_address",
            "required_amount",
            "signature_format",
            "unsupported_scheme",
        ],
    ),
    (
        "invalid_exact_evm_permit2_payload_",
        &["allowance_required", "amount", "deadline", "recipient", "signature", "spender", "valid_after"],
    ),
    // The x402-rs facilitator.
    (
        "",
        &[
            "invalid_payment_amount",
            "invalid_payment_early",
            "invalid_payment_expired",
            "chain_id_mismatch",
            "recipient_mismatch",
            "asset_mismatch",
            "accepted_requirements_mismatch",
            "unsupported_chain",
        ],
    ),
    // The r402 facilitator.
    ("upto_", &["facilitator_mismatch", "unauthorized_facilitator", "amount_exceeds_permitted"]),
    ("invalid_upto_evm_payload_", &["settlement_exceeds_amount"]),
];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn solanas_checks_before_sending_are_definite_in_either_spelling_and_its_failures_are_not() {
        for prefix in ["invalid_exact_solana_", "invalid_exact_svm_"] {
            for (code, is_definite) in [
                ("network_mismatch", true),
                ("invalid_fee_payer", true),
                ("payload_amount_insufficient", true),
                ("payload_transaction_instructions_compute_price_instruction_too_high", true),
                ("payload_transaction_transfer_to_incorrect_ata", true),
                ("payload_transaction_simulation_failed", false),
                ("transaction_simulation_failed", false),
                ("transaction_confirmation_failed", false),
                ("transaction_failed", false),
                ("verification_failed", false),
            ] {
                assert_eq!(is_definite_refusal(&format!("{prefix}{code}")), is_definite, "{prefix}{code}");
            }
        }
    }
}
