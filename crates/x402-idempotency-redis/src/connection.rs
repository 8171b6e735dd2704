//! One connection to any kind of deployment, and how to make another.

use std::{sync::Arc, time::Duration};

use redis::{
    AsyncConnectionConfig, Client, Cmd, ConnectionAddr, ConnectionInfo, Pipeline, RedisFuture, RedisResult,
    TlsMode, Value,
    aio::{ConnectionLike, MultiplexedConnection},
    cluster::ClusterClient,
    cluster_async::ClusterConnection,
    cluster_routing::{Route, SingleNodeRoutingInfo, SlotAddr},
    sentinel::{SentinelClient, SentinelClientBuilder, SentinelServerType},
};
use tokio::sync::Mutex;

use crate::{
    ConnectError, RedisStoreBuilder,
    error::{CallError, invalid_settings},
    url::{Target, Topology},
};

/// Making a connection can take several round trips to several servers.
const SHORTEST_CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(crate) enum Connection {
    Server(MultiplexedConnection, Arc<ConnectionAddr>),
    Cluster(ClusterConnection),
    Callers(Arc<dyn CallersConnection>),
}

impl Connection {
    pub(crate) async fn send(&mut self, command: &Cmd) -> RedisResult<Value> {
        match self {
            Self::Server(connection, _) => connection.send_packed_command(command).await,
            Self::Cluster(connection) => connection.req_packed_command(command).await,
            Self::Callers(connection) => connection.send(command).await,
        }?
        .extract_error()
    }

    /// Sends all of `pipeline` down one socket, to the primary that holds `key`.
    pub(crate) async fn send_together(
        &mut self,
        key: &[u8],
        pipeline: &Pipeline,
    ) -> Result<Vec<Value>, CallError> {
        let replies = match self {
            Self::Server(connection, _) => {
                connection.send_packed_commands(pipeline, 0, pipeline.len()).await?
            }
            Self::Cluster(connection) => {
                let route = SingleNodeRoutingInfo::SpecificNode(Route::with_key(key, SlotAddr::Master));
                connection.route_pipeline(pipeline.clone(), 0, pipeline.len(), route).await?
            }
            // The builder refuses acknowledgements on such a connection.
            Self::Callers(_) => return Err(CallError::UnexpectedReply),
        };
        Ok(replies.into_iter().map(Value::extract_error).collect::<Result<_, _>>()?)
    }

    /// The server's address, if there is just one.
    pub(crate) fn address(&self) -> Option<&ConnectionAddr> {
        match self {
            Self::Server(_, address) => Some(address),
            Self::Cluster(_) | Self::Callers(_) => None,
        }
    }
}

pub(crate) trait CallersConnection: Send + Sync {
    fn send<'a>(&self, command: &'a Cmd) -> RedisFuture<'a, Value>;
}

impl<C: ConnectionLike + Clone + Send + Sync + 'static> CallersConnection for C {
    fn send<'a>(&self, command: &'a Cmd) -> RedisFuture<'a, Value> {
        let mut connection = self.clone();
        Box::pin(async move { connection.req_packed_command(command).await })
    }
}

pub(crate) struct Connector {
    deployment: Deployment,
    timeout: Duration,
}

enum Deployment {
    Server(Box<Client>),
    Sentinel(Box<Mutex<SentinelClient>>),
    Cluster(Box<ClusterClient>),
}

impl Connector {
    pub(crate) fn new(target: Target, settings: &RedisStoreBuilder) -> Result<Self, ConnectError> {
        if target.tls {
            // rustls panics if a build has two providers and the program chose neither. One that
            // the program chose stays.
            let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        }
        let first = target.hosts.first().ok_or(invalid_settings("the URL names no host"))?;
        let deployment = match (&target.topology, settings.certificates.clone()) {
            (Topology::Server, None) => Deployment::Server(Client::open(first.clone())?.into()),
            (Topology::Server, Some(certificates)) => {
                Deployment::Server(Client::build_with_tls(first.clone(), certificates)?.into())
            }
            (Topology::Sentinel { service, username, password }, _) => {
                let addresses = target.hosts.iter().map(|host| host.addr().clone());
                let mut builder = SentinelClientBuilder::new(addresses, service, SentinelServerType::Master)?;
                if let Some(username) = username {
                    builder = builder.set_client_to_sentinel_username(username);
                }
                if let Some(password) = password {
                    builder = builder.set_client_to_sentinel_password(password);
                }
                Deployment::Sentinel(Mutex::new(sentinel(builder, first, target.tls, settings)?).into())
            }
            (Topology::Cluster, _) => Deployment::Cluster(cluster(target.hosts, settings)?.into()),
        };
        Ok(Self { deployment, timeout: settings.timeout.max(SHORTEST_CONNECT_TIMEOUT) })
    }

    pub(crate) async fn connect(&self) -> RedisResult<Connection> {
        let connect = async {
            match &self.deployment {
                Deployment::Server(client) => connect_to(client).await,
                Deployment::Sentinel(sentinel) => {
                    let client = sentinel.lock().await.async_get_client().await?;
                    connect_to(&client).await
                }
                Deployment::Cluster(client) => Ok(Connection::Cluster(client.get_async_connection().await?)),
            }
        };
        tokio::time::timeout(self.timeout, connect).await.map_err(std::io::Error::from)?
    }

    pub(crate) fn is_sentinel(&self) -> bool {
        matches!(self.deployment, Deployment::Sentinel(_))
    }

    pub(crate) fn is_cluster(&self) -> bool {
        matches!(self.deployment, Deployment::Cluster(_))
    }

    /// Where the Sentinels say that the primary is, if there are any and they answer.
    pub(crate) async fn elected_primary(&self) -> Option<ConnectionAddr> {
        let Deployment::Sentinel(sentinel) = &self.deployment else { return None };
        let ask = async { sentinel.lock().await.async_get_client().await };
        let client = tokio::time::timeout(self.timeout, ask).await.ok()?.ok()?;
        Some(client.get_connection_info().addr().clone())
    }
}

async fn connect_to(client: &Client) -> RedisResult<Connection> {
    // Our own timeouts cover the driver's.
    let config = AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
    let connection = client.get_multiplexed_async_connection_with_config(&config).await?;
    Ok(Connection::Server(connection, Arc::new(client.get_connection_info().addr().clone())))
}

fn sentinel(
    mut builder: SentinelClientBuilder,
    host: &ConnectionInfo,
    tls: bool,
    settings: &RedisStoreBuilder,
) -> RedisResult<SentinelClient> {
    let redis = host.redis_settings();
    builder = builder.set_client_to_redis_db(redis.db());
    if let Some(username) = redis.username() {
        builder = builder.set_client_to_redis_username(username);
    }
    if let Some(password) = redis.password() {
        builder = builder.set_client_to_redis_password(password);
    }
    if tls {
        builder = builder.set_client_to_redis_tls_mode(TlsMode::Secure);
    }
    if let Some(certificates) = &settings.certificates {
        builder = builder
            .set_client_to_redis_certificates(certificates.clone())
            .set_client_to_sentinel_certificates(certificates.clone());
    }
    builder.build()
}

fn cluster(hosts: Vec<ConnectionInfo>, settings: &RedisStoreBuilder) -> RedisResult<ClusterClient> {
    // The driver's own pauses between retries are longer than a whole call may take.
    let mut builder = ClusterClient::builder(hosts)
        .connection_timeout(settings.timeout)
        .response_timeout(settings.timeout)
        .overall_response_timeout(None)
        .retries(8)
        .min_retry_wait(10)
        .max_retry_wait(100);
    if let Some(certificates) = &settings.certificates {
        builder = builder.certs(certificates.clone());
    }
    builder.build()
}
