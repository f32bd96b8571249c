//! Why a file could not be read.

/// Why a file could not be read. The message leaves the file's name to the caller.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ReadError {
    /// The operating system refused.
    #[error(transparent)]
    Io(#[from] std::io::Error),
    /// A link, FIFO, device or folder stands where something else should.
    #[error("it is a link, a FIFO or some other special file")]
    NotRegular,
    /// The file, or a line in it, is past the reader's limit.
    #[error("it is past the limit of {limit} bytes")]
    #[non_exhaustive]
    TooLarge {
        /// The limit, in bytes.
        limit: u64,
    },
    /// There is nothing in it.
    #[error("it is empty")]
    Empty,
    /// It ends in the middle of a value.
    #[error("it is cut off")]
    CutOff,
    /// It is some other kind of file.
    #[error("it is not a {expected} file")]
    #[non_exhaustive]
    WrongFormat {
        /// The format that was asked for, such as `highwater-status`.
        expected: &'static str,
    },
    /// A later release wrote it.
    #[error(
        "it has format version {found}, and this build reads up to {supported}: upgrade Highwater"
    )]
    #[non_exhaustive]
    Newer {
        /// The file's version.
        found: u64,
        /// The highest version that this build reads.
        supported: u64,
    },
    /// It has the right format and version, but breaks their rules.
    #[error("it is damaged: {0}")]
    Damaged(String),
}
