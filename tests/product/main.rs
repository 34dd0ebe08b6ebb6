//! The whole product on real boxes, through the CLI. Each test has its own home and network.

mod tour;
