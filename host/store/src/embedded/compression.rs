//! Zstandard, with one context of each kind for each thread, since making one costs more than a block does.

use std::cell::RefCell;
use std::io;

use zstd::zstd_safe::{CCtx, DCtx, compress_bound, get_frame_content_size};

use super::chunks::damaged;

const LEVEL: i32 = 1;

thread_local! {
    static COMPRESSOR: RefCell<CCtx<'static>> = RefCell::new(CCtx::create());
    static DECOMPRESSOR: RefCell<DCtx<'static>> = RefCell::new(DCtx::create());
}

pub(super) fn compress(bytes: &[u8]) -> Vec<u8> {
    let mut frame = Vec::with_capacity(compress_bound(bytes.len()));
    COMPRESSOR
        .with_borrow_mut(|it| it.compress(&mut frame, bytes, LEVEL))
        .expect("it has room for any outcome");
    frame
}

pub(super) fn decompress(frame: &[u8]) -> io::Result<Vec<u8>> {
    let (size, mut bytes) = (get_frame_content_size(frame).ok().flatten().ok_or_else(damaged)?, Vec::new());
    bytes.try_reserve_exact(size as usize).map_err(|_| damaged())?;
    DECOMPRESSOR.with_borrow_mut(|it| it.decompress(&mut bytes, frame)).map_err(|_| damaged())?;
    Ok(bytes)
}
