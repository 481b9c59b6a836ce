//! End-to-end tests: the real agent on real kernels in real emulators, one module for each topic.

mod support;

mod boot;
mod consoles;
mod example;
mod gallery;
mod reports;
mod selection;
mod tools;
