mod operating;
mod retrying;
mod rig;
mod taking;
