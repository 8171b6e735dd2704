//! A durable purchase journal for x402 buyers on reqwest.
