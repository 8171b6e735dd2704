//! Opens the database that a URL names.

use crate::{ConnectError, SqlStoreBuilder, database::Opened, error::invalid_settings};

pub(crate) async fn by_url(url: &str, settings: &SqlStoreBuilder) -> Result<Opened, ConnectError> {
    let scheme = url.split_once(':').map_or("", |(scheme, _)| scheme);
    match scheme.trim_start().to_ascii_lowercase().as_str() {
        #[cfg(feature = "sqlite")]
        "sqlite" => crate::sqlite::connect(&format!("sqlite{}", &url[scheme.len()..]), settings).await,
        #[cfg(not(feature = "sqlite"))]
        "sqlite" => Err(invalid_settings("SQLite needs the `sqlite` feature")),
        #[cfg(feature = "postgres")]
        "postgres" | "postgresql" => crate::postgres::connect(url, settings).await,
        #[cfg(not(feature = "postgres"))]
        "postgres" | "postgresql" => Err(invalid_settings("PostgreSQL needs the `postgres` feature")),
        _ => Err(invalid_settings("the URL must start with sqlite:// or postgres://")),
    }
}
