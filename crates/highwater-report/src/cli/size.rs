//! Sizes on the command line.

use bytesize::ByteSize;

pub fn parse(text: &str) -> Result<u64, &'static str> {
    let size = text.trim().parse::<ByteSize>();
    size.map(|size| size.as_u64())
        .map_err(|_| "write a size, such as 4096, 8MiB or 1.5 GB")
}
