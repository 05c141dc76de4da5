mod operating;
mod retrying;
mod rig;
mod selecting;
mod taking;
