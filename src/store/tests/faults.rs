//! Tests that a connection finds its way again after a fault of Redis, and that the store says
//! whether Redis works for it meanwhile.

use std::sync::Arc;

use redis::RedisResult;
use tokio::runtime::Runtime;
use weir_testkit::process::free_port;
use weir_testkit::redis::{Redis, redis_server};
use weir_testkit::wait_until;

use crate::api::view::{Table, View, ViewChange};
use crate::store::{RedisConnection, Store};

fn url(port: u16) -> String {
    format!("redis://127.0.0.1:{port}")
}

struct Client(RedisConnection, Runtime);

impl Client {
    fn new(url: &str) -> Self {
        Self(RedisConnection::new(url).unwrap(), Runtime::new().unwrap())
    }

    /// Writes three keys, of which each of a cluster's three nodes has one.
    fn write(&mut self) -> RedisResult<Vec<()>> {
        let commands = ["a", "b", "c"].map(|key| redis::Cmd::set(key, "1"));
        self.1.block_on(self.0.run_all(commands.into()))
    }
}

#[test]
fn a_cluster_is_recognised_although_its_seed_was_loading() {
    let mut redis = Redis::cluster();
    // A loading Redis answers its clients after every so many bytes, which 6.2 fixes at 2 MB. The
    // keys are large enough for answers to be prompt, and so many that loading takes half a minute.
    const INTERVAL: &str = "loading-process-events-interval-bytes";
    let (option, mut slowly) = (format!("--{INTERVAL}"), vec!["--key-load-delay", "30000"]);
    let mut bytes = "120000";
    if redis.run(&["CONFIG", "SET", INTERVAL, "1024"]) == "OK" {
        slowly.extend([option.as_str(), "1024"]);
        bytes = "1024";
    }
    let fill = "for i = 1, 1000 do redis.call('SETRANGE', KEYS[1] .. i, ARGV[1], 'a') end";
    redis.run(&["EVAL", fill, "1", "{b}", bytes]);
    redis.run(&["CONFIG", "SET", "rdbcompression", "no"]);
    redis.run(&["SAVE"]);
    redis.restart_first_node(&slowly);
    let mut client = Client::new(&url(redis.ports[0]));
    assert!(client.write().is_err());
    assert!(redis.run(&["PING"]).contains("LOADING"));

    // The setting is changed on the running server, so that no connection to it is closed.
    redis.run(&["CONFIG", "SET", "key-load-delay", "0"]);
    wait_until("writes to every node", || client.write().is_ok());
}

#[test]
fn a_cluster_that_replaces_a_server_is_followed_and_so_is_the_way_back() {
    let port = free_port();
    let (single, mut client) = (redis_server(port, &[]), Client::new(&url(port)));
    client.write().unwrap();
    drop(single);
    let cluster = Redis::cluster_at(port);
    wait_until("writes to the cluster", || client.write().is_ok());
    drop(cluster);
    let _single = redis_server(port, &[]);
    wait_until("writes to the server", || client.write().is_ok());
}

#[test]
fn a_cluster_is_used_once_its_slots_may_be_read_and_outlives_its_seed() {
    let mut redis = Redis::cluster();
    redis.everywhere(&["ACL", "SETUSER", "default", "-cluster"]);
    let mut client = Client::new(&url(redis.ports[0]));
    let error = client.write().unwrap_err().to_string();
    assert!(error.contains("must be allowed CLUSTER SLOTS"), "{error}");
    redis.everywhere(&["ACL", "SETUSER", "default", "+cluster|slots"]);
    client.write().unwrap();

    redis.everywhere(&["CONFIG", "SET", "cluster-require-full-coverage", "no"]);
    redis.servers[0].kill();
    // `separate` has the same URL, which names the dead node, and must open new sockets.
    let mut fresh = client.0.separate();
    client.1.block_on(redis::Cmd::set("a", "2").exec_async(&mut fresh)).unwrap();
}

#[test]
fn a_server_that_was_busy_is_not_taken_for_a_single_one() {
    let redis = Redis::cluster();
    redis.run(&["CONFIG", "SET", "lua-time-limit", "1"]);
    let seed = url(redis.ports[0]);
    let mut other = redis::Client::open(seed.as_str()).unwrap().get_connection().unwrap();
    let endless = redis::cmd("EVAL").arg("while true do end").arg(0).get_packed_command();
    other.send_packed_command(&endless).unwrap();
    wait_until("the script", || redis.run(&["PING"]).contains("BUSY"));
    let mut client = Client::new(&seed);
    assert_eq!(client.write().unwrap_err().code(), Some("BUSY"));
    redis.run(&["SCRIPT", "KILL"]);
    wait_until("the script's end", || redis.run(&["PING"]) == "PONG");
    client.write().unwrap();
}

#[test]
fn redis_is_not_up_while_it_answers_but_refuses_writes_or_reads() {
    let (redis, tokio, nobody) = (Redis::single(), Runtime::new().unwrap(), free_port());
    let store = Store::new(&url(redis.ports[0]), "weir").unwrap();
    // A *table* holds views in Redis, and has its own background writer.
    // The second table never changes, so even a full Redis answers its writer.
    let tables =
        store.open_tables(1, &[Table::Series, Table::Shard], vec![], None, 1, tokio.handle());
    let mut changes = 0;
    let mut becomes = |expected: bool| {
        wait_until(&format!("is_up to be {expected}"), || {
            changes += 1;
            let view = Some(View::History(Arc::from(changes.to_string())));
            tables.update(vec![ViewChange { table: Table::Series, name: "a".into(), view }]);
            tokio.block_on(store.is_up()) == expected
        });
    };
    let run = |command: &str| assert_eq!(redis.run(&Vec::from_iter(command.split(' '))), "OK");
    for (fault, repair) in [
        ("CONFIG SET maxmemory 1", "CONFIG SET maxmemory 0"),
        (&format!("REPLICAOF 127.0.0.1 {nobody}"), "REPLICAOF NO ONE"),
        ("ACL SETUSER default -hmget", "ACL SETUSER default +hmget"),
    ] {
        becomes(true);
        run(fault);
        becomes(false);
        run(repair);
    }
    becomes(true);

    // A Redis that is slow, but answers within the time for a read, is up.
    run("CLIENT PAUSE 1300");
    assert!(tokio.block_on(store.is_up()));

    run("ACL SETUSER default -hgetall");
    assert!(tokio.block_on(store.all(Table::Groups)).is_err());
    assert!(!tokio.block_on(store.is_up()));
    run("ACL SETUSER default +hgetall");
    becomes(true);
}
