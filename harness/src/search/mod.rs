//! The search layer. A *search* runs a closure many times inside one test, and each time is a
//! *round*. A sweep and a race search are searches.

mod breadcrumb;
pub mod race;
pub mod replay;
pub mod rounds;
pub mod sweep;
