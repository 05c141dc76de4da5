mod bulk;
mod commands;
mod intake;
mod retries;
mod rig;
mod safety;
mod selection;
