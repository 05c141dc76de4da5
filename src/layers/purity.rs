//! Checks that `domain` and `api` are pure, so that the same code can run in production, in a
//! replay of recorded inputs and in simulation tests. The order of the layers keeps them from
//! Weir's own I/O. This check keeps them from the I/O of other crates and of the standard library.

use std::collections::BTreeSet;

use super::imports::Crate;

/// These crates reach I/O, clocks, threads, logging or randomness.
const IMPURE_CRATES: &str = "axum dashmap log metrics rand rdkafka redis reqwest tokio tracing";
/// These names are impure under any path. A hash map is among them because it iterates in a random
/// order.
const IMPURE_NAMES: &str = "fs io env process thread Instant SystemTime TcpStream TcpListener \
                            UdpSocket ToSocketAddrs Mutex RwLock mpsc HashMap HashSet RandomState \
                            println eprintln print eprint dbg unsafe in_tz from_env try_system";

pub fn must_be_pure(module: &[String]) -> bool {
    module.first().is_some_and(|layer| layer == "domain" || layer == "api")
}

pub fn impurities(source: &Crate) -> Vec<String> {
    let is_in = |list: &str, word: &String| list.split(' ').any(|listed| listed == word);
    let is_impure = |path: &&Vec<String>| {
        // Formatting a `Timestamp` is pure, and `Timestamp::now` is not. The time zones that are
        // compiled in are pure, and `TimeZone::system` is not.
        matches!(&path[..], [first, .., last] if is_in(IMPURE_CRATES, first) || is_in("now system", last))
            || path.iter().any(|name| is_in(IMPURE_NAMES, name))
    };
    let modules = source.modules.iter().filter(|(path, _)| must_be_pure(path));
    let found = modules.flat_map(|(_, module)| {
        let paths = module.paths.iter().filter(is_impure);
        paths.map(|path| format!("src/{} uses {}", module.file, path.join("::")))
    });
    BTreeSet::from_iter(found).into_iter().collect()
}
