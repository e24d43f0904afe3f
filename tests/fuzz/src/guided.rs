//! Runs a property under libFuzzer, inside the test that states it.
//!
//! One input of libFuzzer's is a [`Case`]: eight bytes of seed for its choices, and then its inputs.

use std::cell::Cell;
use std::ffi::{CString, c_char, c_int};
use std::path::PathBuf;

use crate::Case;

/// Parts a case's inputs. No text has these bytes.
const BETWEEN: &[u8] = b"\xff\xfe\xff";

type Property = *mut dyn FnMut(&mut Case);

thread_local! {
    static PROPERTIES_MET: Cell<usize> = const { Cell::new(0) };
    static PROPERTY: Cell<Option<Property>> = const { Cell::new(None) };
}

unsafe extern "C" {
    fn LLVMFuzzerRunDriver(
        count: *mut c_int,
        arguments: *mut *mut *const c_char,
        run: unsafe extern "C" fn(*const u8, usize) -> c_int,
    ) -> c_int;
    /// libfuzzer-sys defines it, and it runs the target below.
    fn LLVMFuzzerTestOneInput(bytes: *const u8, length: usize) -> c_int;
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((seed, mut rest)) = bytes.split_first_chunk() else { return };
    let mut given = Vec::new();
    while let Some(end) = rest.windows(BETWEEN.len()).position(|it| it == BETWEEN) {
        given.push(rest[..end].to_vec());
        rest = &rest[end + BETWEEN.len()..];
    }
    given.push(rest.to_vec());
    given.reverse();
    // SAFETY: `explore` has set it on this thread, and never returns.
    let property = unsafe { &mut *PROPERTY.get().expect("a property") };
    property(&mut Case { given: Some(given), ..Case::new(u64::from_le_bytes(*seed)) });
});

pub(crate) struct Corpus(PathBuf);

impl Corpus {
    /// A test may state several properties. `TOWLINE_FUZZ_PROPERTY` counts them from 0.
    pub(crate) fn if_chosen() -> Option<Self> {
        let number = PROPERTIES_MET.replace(PROPERTIES_MET.get() + 1);
        let folder = std::env::var_os("TOWLINE_FUZZ_CORPUS").map(PathBuf::from)?;
        (std::env::var("TOWLINE_FUZZ_PROPERTY") == Ok(number.to_string())).then_some(Self(folder))
    }

    pub(crate) fn add(&mut self, seed: u64, case: &Case) {
        let bytes = [&seed.to_le_bytes()[..], &case.inputs.join(BETWEEN)].concat();
        std::fs::create_dir_all(&self.0)
            .and_then(|()| std::fs::write(self.0.join(seed.to_string()), bytes))
            .unwrap();
    }

    /// Ends the process, when the time is up or the property fails.
    pub(crate) fn explore(self, property: &mut dyn FnMut(&mut Case)) {
        let flags = std::env::var("TOWLINE_FUZZ_FLAGS").unwrap_or_default();
        let (folder, findings) =
            (self.0.display().to_string(), format!("-artifact_prefix={}-", self.0.display()));
        let words = ["fuzz", &folder, &findings].into_iter().chain(flags.split_whitespace());
        let words = Vec::from_iter(words.map(|word| CString::new(word).unwrap()));
        let mut pointers = Vec::from_iter(words.iter().map(|word| word.as_ptr()).chain([std::ptr::null()]));
        // SAFETY: the arguments and the property outlive the driver, which calls it on this thread.
        unsafe {
            PROPERTY.set(Some(std::mem::transmute::<&mut dyn FnMut(&mut Case), Property>(property)));
            LLVMFuzzerRunDriver(
                &mut (words.len() as c_int),
                &mut pointers.as_mut_ptr(),
                LLVMFuzzerTestOneInput,
            );
        }
    }
}
