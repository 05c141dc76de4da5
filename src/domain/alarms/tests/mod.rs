mod delivery;
mod history;
mod rig;
