//! A broker of a test's own, which asks for passwords and enforces ACLs.

use std::process::Command;

use serde_json::json;
use tempfile::TempDir;

use super::avro::{python, run};
use super::process::{Process, free_port};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

pub struct Secured {
    /// For the users `weir`, `service` and `operator`.
    pub brokers: String,
    /// Without a password, and with every right.
    pub admin: String,
    _process: Process,
    _home: TempDir,
}

impl Secured {
    pub fn start() -> Self {
        let [brokers, admin, controller] = [(); 3].map(|()| format!("127.0.0.1:{}", free_port()));
        let home = TempDir::new().unwrap();
        let (file, data) = (home.path().join("server.properties"), home.path().join("data"));
        let listeners = format!("PLAINTEXT://{admin},USERS://{brokers},CONTROLLER://{controller}");
        let users =
            ["weir", "service", "operator"].map(|user| format!("user_{user}=\"{user}-pw\""));
        let common =
            std::fs::read_to_string(format!("{ROOT}/dev/kafka/server.properties")).unwrap();
        let properties = format!(
            "{common}
listeners={listeners}
advertised.listeners={listeners}
listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,USERS:SASL_PLAINTEXT
controller.quorum.voters=1@{controller}
log.dirs={}
authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
super.users=User:ANONYMOUS
sasl.enabled.mechanisms=PLAIN
listener.name.users.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required {};",
            data.display(),
            users.join(" ")
        );
        std::fs::write(&file, properties).unwrap();
        let classpath = run(Command::new(format!("{ROOT}/dev/stack")).arg("classpath"));
        let java = |class: &str| {
            let mut java = Command::new("java");
            java.args(["-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-Xmx512m"])
                .arg(format!("-Dlog4j2.configurationFile={ROOT}/dev/kafka/log4j2.properties"))
                .args(["-Djava.net.preferIPv4Stack=true", "-cp", classpath.trim(), class]);
            java
        };
        let format = ["format", "--cluster-id", "d2Vpci1zZWN1cmVkLTAwMQ", "--config"];
        run(java("kafka.tools.StorageTool").args(format).arg(&file));
        let process = Process::spawn(java("kafka.Kafka").arg(&file));
        process.expect_log("Kafka Server started");
        Self { brokers, admin, _process: process, _home: home }
    }

    /// librdkafka's properties for one of the users.
    pub fn login(user: &str) -> [(&'static str, String); 4] {
        [
            ("security.protocol", "SASL_PLAINTEXT".into()),
            ("sasl.mechanism", "PLAIN".into()),
            ("sasl.username", user.into()),
            ("sasl.password", format!("{user}-pw")),
        ]
    }

    /// Each is a user, a kind of resource, its name, and an operation.
    pub fn allow<'a>(&self, acls: impl IntoIterator<Item = &'a [String; 4]>) {
        python("acls.py", &[&self.admin], acls.into_iter().map(|acl| json!(acl).to_string()));
    }
}
