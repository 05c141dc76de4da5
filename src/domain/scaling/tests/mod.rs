mod behaviour;
mod contest;
mod pilot;
mod world;
