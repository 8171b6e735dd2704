use std::{fs, process::Command};

use object_store::{
    ObjectStoreExt,
    aws::{AmazonS3, AmazonS3Builder},
};
use serde_json::json;
use tempfile::TempDir;

use super::{PASSWORD, free_port};
use crate::process::{Process, eventually};

const BUCKET: &str = "goods";

/// SeaweedFS, serving one bucket over S3's protocol.
#[derive(Debug)]
pub struct S3 {
    /// To pause or kill it.
    pub process: Process,
    endpoint: String,
    _folder: TempDir,
}

impl S3 {
    /// Starts one, and waits until it takes writes.
    pub async fn start() -> Self {
        let (folder, port, filer) = (tempfile::tempdir().unwrap(), free_port(), free_port());
        let keys = json!({ "accessKey": "seller", "secretKey": secret_key() });
        let users =
            json!({ "identities": [{ "name": "seller", "credentials": [keys], "actions": ["Admin"] }] });
        fs::write(folder.path().join("users.json"), users.to_string()).unwrap();

        let mut command = Command::new(std::env::var_os("WEED").unwrap_or_else(|| "weed".into()));
        command.current_dir(&folder).args(["server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3"]);
        command.args(["-s3.config=users.json", "-s3.port.iceberg=0", "-master.telemetry=false"]);
        command.args(["-master.volumeSizeLimitMB=256", "-volume.max=100", "-volume.minFreeSpace=0"]);
        command.args(["-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]);
        for (part, port) in [("s3", port), ("filer", filer), ("master", free_port()), ("volume", free_port())]
        {
            command.args([format!("-{part}.port={port}"), format!("-{part}.port.grpc={}", free_port())]);
        }
        let mut server = Self {
            process: Process::spawn(&mut command),
            endpoint: format!("http://127.0.0.1:{port}"),
            _folder: folder,
        };

        let (http, objects) = (reqwest::Client::builder().no_proxy().build().unwrap(), server.objects());
        eventually("SeaweedFS to take a write", async || {
            assert!(server.process.ended().is_none(), "SeaweedFS ended:\n{}", server.process.stderr());
            http.post(format!("http://127.0.0.1:{filer}/buckets/{BUCKET}/")).send().await.ok()?;
            // Just after the start, the second write waits many seconds for more volumes.
            for name in ["first", "second", "third"] {
                objects.put(&name.into(), vec![0; 1 << 20].into()).await.ok()?;
            }
            Some(())
        })
        .await;
        server
    }

    /// The URL of a body store under `prefix`.
    pub fn url(&self, prefix: &str) -> String {
        let keys = format!("access_key_id=seller&secret_access_key={}", secret_key());
        format!("s3://{BUCKET}/{prefix}?endpoint={}&allow_http=true&{keys}", self.endpoint)
    }

    /// The harness's own way in.
    pub fn objects(&self) -> AmazonS3 {
        let builder = AmazonS3Builder::new().with_endpoint(&self.endpoint).with_allow_http(true);
        builder
            .with_bucket_name(BUCKET)
            .with_access_key_id("seller")
            .with_secret_access_key(secret_key())
            .build()
            .unwrap()
    }
}

/// With the characters of a real one, which people paste into a URL as they are.
fn secret_key() -> String {
    format!("{PASSWORD}+/=")
}
