use std::{fs, process::Command, sync::Arc};

use tempfile::TempDir;

/// A new certificate authority, and a certificate from it for 127.0.0.1 that servers and clients share.
#[derive(Clone, Debug)]
pub struct Tls(Arc<TempDir>);

impl Tls {
    /// Makes them with `openssl`.
    pub fn generate() -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("names"), "subjectAltName=IP:127.0.0.1\n").unwrap();
        let new_key = "-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes";
        for arguments in [
            format!("req -x509 {new_key} -subj /CN=authority -keyout ca.key -out ca.pem"),
            format!("req {new_key} -subj /CN=server -keyout key.pem -out request"),
            "x509 -req -in request -CA ca.pem -CAkey ca.key -set_serial 1 -extfile names -out cert.pem"
                .to_owned(),
        ] {
            let output =
                Command::new("openssl").args(arguments.split(' ')).current_dir(&folder).output().unwrap();
            assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        }
        Self(Arc::new(folder))
    }

    /// The path of `ca.pem`, `cert.pem` or `key.pem`.
    pub fn file(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }
}
