//! The `microsandbox` backend, on the real `msb`'s store. Only boots meet a stand-in.

mod boxes;
mod conformance;
mod msb;
