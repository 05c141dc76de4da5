//! Tests that each start servers of their own, to imitate a platform: a broker with a managed
//! service's topic policy or with ACLs, an OIDC issuer, a Kerberos KDC, an Alertmanager, a Kafka Connect
//! worker. `make test-platforms` runs them.

mod alertmanager;
mod connect;
mod forward_samples;
mod group_types;
mod lost_leaders;
mod offset_retention;
mod replication;
mod secured;
mod sign_in;
mod topic_policies;
