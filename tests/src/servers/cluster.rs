use super::{Redis, Tls, block_until, free_port, redis::url};

const PRIMARIES: usize = 3;
const SLOTS: usize = 16384;

/// Three primaries with a third of the slots each, in order, and a replica of each.
#[derive(Debug)]
pub struct Cluster {
    /// The first primaries.
    pub primaries: Vec<Redis>,
    /// Their replicas, in the same order.
    pub replicas: Vec<Redis>,
}

impl Cluster {
    /// Starts them, and waits until a failover can work.
    pub fn start(tls: Option<&Tls>) -> Self {
        let bus_ports: Vec<_> = (0..PRIMARIES * 2).map(|_| free_port()).collect();
        let node = |bus_port| {
            let bus = format!("cluster-port {bus_port}");
            Redis::start_secured(&["cluster-enabled yes", "cluster-node-timeout 3000", &bus], tls)
        };
        let mut nodes: Vec<_> = bus_ports.iter().map(node).collect();
        for (place, node) in nodes.iter().enumerate() {
            node.run::<()>(&format!("CLUSTER SET-CONFIG-EPOCH {}", place + 1));
            if place < PRIMARIES {
                let (first, last) = (place * SLOTS / PRIMARIES, (place + 1) * SLOTS / PRIMARIES - 1);
                node.run::<()>(&format!("CLUSTER ADDSLOTSRANGE {first} {last}"));
            }
            for (earlier, bus_port) in nodes[..place].iter().zip(&bus_ports) {
                node.run::<()>(&format!("CLUSTER MEET 127.0.0.1 {} {bus_port}", earlier.port()));
            }
        }

        let replicas = nodes.split_off(PRIMARIES);
        for (primary, replica) in nodes.iter().zip(&replicas) {
            let replicate = format!("CLUSTER REPLICATE {}", id(primary));
            block_until("a replica to meet its primary", || replica.try_run::<()>(&replicate).is_ok());
        }
        let cluster = Self { primaries: nodes, replicas };
        for node in cluster.nodes() {
            block_until("the Cluster to agree", || {
                node.run::<String>("CLUSTER INFO").contains("cluster_state:ok")
                    && node.run::<String>("CLUSTER NODES").matches("slave").count() == PRIMARIES
            });
        }
        cluster.primaries.iter().for_each(|primary| primary.wait_for_replicas(1));
        cluster
    }

    /// Such as `redis+cluster://127.0.0.1:20123,127.0.0.1:20124`.
    pub fn url(&self) -> String {
        url("+cluster", &self.nodes().collect::<Vec<_>>(), "")
    }

    /// Moves a slot between two primaries a key at a time, and calls `between` before each key.
    /// Returns the number of keys moved.
    pub fn migrate(&self, slot: u16, from: usize, to: usize, mut between: impl FnMut()) -> usize {
        let (source, target) = (&self.primaries[from], &self.primaries[to]);
        target.run::<()>(&format!("CLUSTER SETSLOT {slot} IMPORTING {}", id(source)));
        source.run::<()>(&format!("CLUSTER SETSLOT {slot} MIGRATING {}", id(target)));
        let mut moved = 0;
        while let Some(key) = source.run::<Vec<Vec<u8>>>(&format!("CLUSTER GETKEYSINSLOT {slot} 1")).pop() {
            between();
            let mut migrate = redis::cmd("MIGRATE");
            migrate.arg("127.0.0.1").arg(target.port()).arg(key).arg(0).arg(30_000);
            migrate.exec(&mut source.connection().unwrap()).unwrap();
            moved += 1;
        }
        for node in [target, source] {
            node.run::<()>(&format!("CLUSTER SETSLOT {slot} NODE {}", id(target)));
        }
        moved
    }

    fn nodes(&self) -> impl Iterator<Item = &Redis> {
        self.primaries.iter().chain(&self.replicas)
    }
}

fn id(node: &Redis) -> String {
    node.run("CLUSTER MYID")
}
