mod behaviour;
mod contest;
mod partitions;
mod pilot;
mod replicas;
mod world;
