//! A shard of a lit suite. Its job holds no GPU: each of its GPU steps takes a lane by itself.

mod job;
mod judge;
