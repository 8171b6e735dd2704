//! Measures what the layer does for a real x402-axum seller.
