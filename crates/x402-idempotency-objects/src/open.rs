#[cfg(unix)]
use std::os::unix::fs::PermissionsExt;
use std::{fs, path::PathBuf, sync::Arc};

use object_store::{local::LocalFileSystem, path::Path};
use url::Url;
use x402_idempotency::BoxError;

use crate::store::ObjectBodies;

/// All bodies go under this, so that a sweep deletes nothing else.
const ROOT: &str = "x402-bodies";

/// Why a body store could not be opened. The message never quotes the URL, which can hold a key.
#[derive(Debug, thiserror::Error)]
#[error("the body store cannot be opened: {0}")]
pub struct OpenError(String);

impl ObjectBodies {
    /// Opens `file:///PATH` or `s3://BUCKET/PREFIX`. It makes no call to S3.
    pub fn open(url: &str) -> Result<Self, OpenError> {
        Self::open_url(url).map_err(|cause| OpenError(cause.to_string()))
    }

    fn open_url(url: &str) -> Result<Self, BoxError> {
        let url = Url::parse(url)
            .map_err(|cause| format!("its URL is not `file:///PATH` or `s3://BUCKET`: {cause}"))?;
        match url.scheme() {
            "file" => Self::in_folder(
                url.to_file_path().map_err(|()| "a folder is `file://` and an absolute path")?,
            ),
            #[cfg(feature = "s3")]
            "s3" => Self::on_s3(&url),
            #[cfg(not(feature = "s3"))]
            "s3" => Err("S3 needs the `s3` feature".into()),
            _ => Err("its URL must start with `file://` or `s3://`".into()),
        }
    }

    fn in_folder(folder: PathBuf) -> Result<Self, BoxError> {
        let folder = folder.join(ROOT);
        fs::create_dir_all(&folder)?;
        // Paid responses are private. A folder that was opened to a group on purpose stays so.
        #[cfg(unix)]
        if fs::metadata(&folder)?.permissions().mode() & 0o007 != 0 {
            fs::set_permissions(&folder, fs::Permissions::from_mode(0o700))?;
        }
        let objects = Arc::new(LocalFileSystem::new_with_prefix(&folder)?);
        Ok(Self { objects, root: Path::default(), folder: Some(folder) })
    }

    #[cfg(feature = "s3")]
    fn on_s3(url: &Url) -> Result<Self, BoxError> {
        use object_store::{RetryConfig, aws::AmazonS3Builder};

        // A buyer is waiting, and the library's own default is to retry for three minutes.
        let retry = RetryConfig {
            max_retries: 3,
            retry_timeout: std::time::Duration::from_secs(5),
            ..RetryConfig::default()
        };
        let bucket = url.host_str().ok_or("its URL names no bucket")?;
        let mut builder = AmazonS3Builder::from_env().with_bucket_name(bucket).with_retry(retry);
        // Keys are in base64, and no setting has a space.
        let query = url.query().unwrap_or_default().replace('+', "%2B");
        for (name, value) in url::form_urlencoded::parse(query.as_bytes()) {
            let key = name.to_ascii_lowercase().parse().map_err(|_| format!("S3 has no setting {name:?}"))?;
            builder = builder.with_config(key, value);
        }
        let root = Path::from_url_path(url.path())?.join(ROOT);
        Ok(Self { objects: Arc::new(builder.build()?), root, folder: None })
    }
}
