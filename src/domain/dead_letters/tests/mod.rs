mod commanding;
mod operating;
mod retrying;
mod rig;
mod safety;
mod selecting;
mod taking;
