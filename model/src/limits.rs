//! The stated limits. Input past one of them is refused before anything runs.

pub const SUITE_BYTES: u64 = 64 << 20;
/// Tests in a suite, and also tests times architectures in a run.
pub const TESTS: usize = 1_000_000;
/// All the reports of one import together.
pub const IMPORT_BYTES: usize = 256 << 20;
pub const ARCHS: usize = 64;
/// Below the largest key that PostgreSQL can index.
pub const TEST_NAME_BYTES: usize = 1024;
/// Suite and variant names, revisions, branches and labels.
pub const LABEL_BYTES: usize = 200;
pub const LABELS: usize = 32;
pub const GPUS_PER_TEST: u32 = 64;
pub const RETRIES: u32 = 100;
pub const CONDITION_BYTES: usize = 500;
pub const PATTERN_BYTES: usize = 4096;
pub const REFERENCE_BYTES: u64 = 64 << 20;
/// A longer log keeps its first and last half of this.
pub const LOG_BYTES: usize = 1 << 20;
/// Attempts lost to the infrastructure before a test is `errored`.
pub const LOSSES: u32 = 3;
/// Items in one page of runs or results.
pub const PAGE: u32 = 5000;
pub const SHIPPED_FILES: usize = 500_000;
/// One shipped file or attachment.
pub const FILE_BYTES: u64 = 16 << 30;
pub const ATTACHMENTS: usize = 100;
/// All of one attempt's attachments together.
pub const ATTACHMENT_BYTES: u64 = 256 << 20;
pub const GPUS_PER_WORKER: usize = 1024;
/// Tests on one GPU at once.
pub const LANES: u32 = 64;
