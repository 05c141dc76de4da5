mod malformed;
mod options;
mod outages;
mod proxy;
mod reading;
mod rig;
mod samples;
mod schemas;
