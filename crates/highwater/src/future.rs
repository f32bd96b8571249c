//! Steps, phases and scopes for asynchronous code.
//!
//! A [`Guard`](crate::Guard) belongs to a thread. Held across an `.await`, it would take in
//! whatever other tasks do on that thread meanwhile. These functions wrap a future instead, as
//! `tracing::Instrument` does, and work with any executor. A future that is made inside a step,
//! phase or scope belongs to it, also when it is spawned as a task of its own.
//!
//! ```
//! use highwater::{Phase, future};
//!
//! async fn train(batches: &[&str]) -> Result<(), std::num::ParseIntError> {
//!     for batch in batches {
//!         future::step(async {
//!             let batch = future::scope("fetch", async { batch.parse::<u32>() }).await?;
//!             // Code that doesn't wait can use the closures.
//!             highwater::phase(Phase::Forward, || Ok(println!("{batch}")))
//!         })
//!         .await?;
//!     }
//!     Ok(())
//! }
//! ```

pub use crate::tracker::future::{phase, scope, step};
