//! Long responses through `test-seller`, with their bodies in a folder and on S3.

use std::sync::Arc;

use bytes::Bytes;
use e2e::{
    process::eventually,
    seller::Seller,
    servers::S3,
    stores::files_under,
    wire::{assert_problem, assert_replays, assert_served, get, header, identifier},
};
use futures_util::TryStreamExt;
use http::{Request, Response};
use http_body_util::BodyExt;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt, local::LocalFileSystem};
use tempfile::TempDir;
use x402_idempotency_objects::ObjectBodies;
use x402_idempotency_testkit::{MockFacilitator, MockServer};

use crate::support::sqlite;

/// Three parts.
const LENGTH: usize = 9_000_000;

fn of_length(length: usize) -> Request<Bytes> {
    get("/paid", &[("x-test-bytes", &length.to_string())])
}

struct Fleet {
    mock: MockFacilitator,
    facilitator: MockServer,
    store: (TempDir, String),
    bodies: String,
    objects: Arc<dyn ObjectStore>,
}

impl Fleet {
    async fn on(bodies: String, objects: impl ObjectStore) -> Self {
        let mock = MockFacilitator::new();
        Self {
            facilitator: mock.serve().await.unwrap(),
            mock,
            store: sqlite(),
            bodies,
            objects: Arc::new(objects),
        }
    }

    async fn seller(&self, more: &[&str]) -> Seller {
        let flags = ["--store", &self.store.1, "--bodies", &self.bodies, "--lease-ms", "3000"];
        Seller::start(self.facilitator.url(), &[&flags, more].concat()).await
    }

    async fn parts(&self) -> Vec<ObjectMeta> {
        let mut all: Vec<ObjectMeta> = self.objects.list(None).try_collect().await.unwrap();
        all.retain(|object| object.location.as_ref().contains("x402-bodies/"));
        all.sort_by(|one, other| one.location.cmp(&other.location));
        all
    }

    async fn replays_after_a_restart_until_the_body_is_cut_short_or_missing(&self) {
        for mode in [&[][..], &["--plain"]] {
            let (mut seller, id) = (self.seller(mode).await, identifier());
            let first = buy(&seller, &id, LENGTH).await;
            seller.process.kill();
            assert_served(&first, "MISS");

            let other = self.seller(mode).await;
            let replay = buy(&other, &id, LENGTH).await;
            assert_replays(&replay, &first);
            assert_eq!((replay.body().len(), header(&replay, "content-length")), (LENGTH, "9000000"));

            let parts = self.parts().await;
            assert_eq!(parts.len(), 3);
            self.objects.put(&parts[2].location, "short".into()).await.unwrap();
            // The replay's delivery is written after its last byte.
            eventually("410", async || (buy(&other, &id, 1).await.status() == 410).then_some(())).await;
            for part in parts {
                self.objects.delete(&part.location).await.unwrap();
                assert_problem(&buy(&other, &id, 1).await, 410, "response_unavailable", "settled");
            }
        }
        assert_eq!(self.mock.settlements().len(), 2);
    }

    async fn serves_after_a_kill_in_mid_upload_and_deletes_what_is_left(&self) {
        let (short_lived, settled) = (["--response-ttl-ms", "4000"], self.mock.settlements().len());
        let (mut seller, id) = (self.seller(&short_lived).await, identifier());
        let (buyer, request) = (seller.buyer(), of_length(200_000_000));
        let payment = buyer.sign(&request, Some(&id)).await.unwrap();
        let mut body = buyer.stream(request, Some(&payment)).await.unwrap().into_body();
        let mut read = 0;
        while read < LENGTH {
            read += body.frame().await.unwrap().unwrap().into_data().unwrap().len();
        }
        eventually("a part", async || self.parts().await.pop()).await;
        seller.process.kill();

        let other = self.seller(&short_lived).await;
        let again = buy(&other, &id, LENGTH).await;
        assert_served(&again, "MISS");
        assert_eq!((again.body().len(), self.mock.settlements().len()), (LENGTH, settled + 1));
        eventually("the sweep", async || self.parts().await.is_empty().then_some(())).await;
    }
}

async fn buy(seller: &Seller, identifier: &str, length: usize) -> Response<Bytes> {
    seller.buyer().buy(of_length(length), identifier).await.unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn in_a_folder() {
    let folder = tempfile::tempdir().unwrap();
    let url = format!("file://{}/not%20there/yet", folder.path().display());
    let fleet = Fleet::on(url, LocalFileSystem::new_with_prefix(&folder).unwrap()).await;
    fleet.replays_after_a_restart_until_the_body_is_cut_short_or_missing().await;
    fleet.serves_after_a_kill_in_mid_upload_and_deletes_what_is_left().await;
    eventually("half-written files to go", async || files_under(folder.path()).is_empty().then_some(()))
        .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs SeaweedFS"]
async fn on_s3() {
    let mut server = S3::start().await;
    let fleet = Fleet::on(server.url("a/seller"), server.objects()).await;
    fleet.replays_after_a_restart_until_the_body_is_cut_short_or_missing().await;
    fleet.serves_after_a_kill_in_mid_upload_and_deletes_what_is_left().await;

    let (mut seller, stored) = (fleet.seller(&[]).await, identifier());
    assert_served(&buy(&seller, &stored, LENGTH).await, "MISS");
    server.process.kill();
    assert_problem(&buy(&seller, &stored, LENGTH).await, 503, "store_unavailable", "settled");
    for _ in 0..2 {
        let mut request = of_length(LENGTH);
        request.headers_mut().insert("connection", "close".parse().unwrap());
        assert_eq!(seller.buyer().buy(request, &identifier()).await.unwrap().body().len(), LENGTH);
    }
    seller.process.signal("TERM");
    seller.process.wait().await;
    let log = seller.process.stderr();
    assert_eq!(log.matches("`max_response_bytes`").count(), 1, "{log}");
    assert!(!log.contains(e2e::servers::PASSWORD));
}

#[test]
fn a_url_that_cannot_be_opened_is_explained_and_not_quoted() {
    for (url, cause) in [
        ("bodies-secret", "`file:///PATH`"),
        ("file://secret/relative", "absolute path"),
        ("ftp://host/secret", "`s3://`"),
        ("s3://bucket?secret_access_key=secret&regoin=x", "\"regoin\""),
    ] {
        let error = ObjectBodies::open(url).unwrap_err().to_string();
        assert!(error.contains(cause) && !error.contains("secret"), "{error}");
    }
}
