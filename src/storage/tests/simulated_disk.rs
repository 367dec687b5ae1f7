//! An in-memory disk that provides only the guarantees of [`Disk`] and [`File`], and injects faults on request.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use fastrand::Rng;
use parking_lot::Mutex;

use super::rng::create_rng;
use crate::storage::fs::disk::{Disk, File, FileIdentity, OpenMode};

pub const DIRECTORY_PATH: &str = "/data";
const SECTOR_BYTES: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Crash {
    /// The process dies, and the kernel keeps its page cache.
    Kill,
    PowerCut,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// Nothing after this point reaches the disk. Only calls that modify the disk are counted.
    Halt,
    Full,
    Io,
}

impl Fault {
    pub fn to_io_error(self) -> io::Error {
        match self {
            Self::Halt => io::Error::other("halted"),
            Self::Full => rustix::io::Errno::NOSPC.into(),
            Self::Io => rustix::io::Errno::IO.into(),
        }
    }
}

/// Runs before each write to a file, with the name under which the file was opened.
type WriteHook = Box<dyn FnMut(&str) + Send>;

#[derive(Clone)]
pub struct SimulatedDisk {
    state: Arc<Mutex<DiskState>>,
    hook: Arc<Mutex<Option<WriteHook>>>,
}

#[derive(Clone, Default)]
struct DiskState {
    rng: Rng,
    boot_id: u64,
    inodes: Vec<Inode>,
    names: BTreeMap<String, usize>,
    stored_names: BTreeMap<String, usize>,
    unsynced_names: Vec<NameChange>,
    /// The fault to inject, and the values of `call_count` at which calls fail.
    fault_plan: Option<(Fault, Range<usize>)>,
    call_count: usize,
}

/// An atomic change to the directory's entries.
#[derive(Clone)]
struct NameChange {
    removed: Option<String>,
    added: Option<(String, usize)>,
}

#[derive(Clone, Default)]
struct Inode {
    /// The contents in the page cache.
    cached: Vec<u8>,
    /// The contents that survive a power loss.
    stored: Vec<u8>,
    dirty_sectors: BTreeSet<usize>,
}

struct SimulatedFile {
    disk: SimulatedDisk,
    name: String,
    inode: usize,
    mode: OpenMode,
}

impl SimulatedDisk {
    pub fn new(rng: &mut Rng) -> Self {
        Self::with_files(&BTreeMap::new(), rng)
    }

    /// The disk of a newly booted machine that contains `files`.
    pub fn with_files(files: &BTreeMap<String, Vec<u8>>, rng: &mut Rng) -> Self {
        let disk =
            Self::from_state(DiskState { rng: rng.fork(), boot_id: rng.u64(1..), ..DiskState::default() });
        for (name, bytes) in files {
            disk.replace_file(name, bytes.clone());
        }
        disk
    }

    fn from_state(state: DiskState) -> Self {
        Self { state: Arc::new(Mutex::new(state)), hook: Arc::default() }
    }

    /// Returns the disk that the next process would find if `crash` happened now. `self` is unchanged.
    pub fn after_crash(&self, crash: Crash, rng: &mut Rng) -> Self {
        let state = self.state.lock();
        if crash == Crash::Kill {
            return Self::from_state(DiskState { rng: rng.fork(), fault_plan: None, ..state.clone() });
        }
        // Losing all or none of the unsynced changes must be likely too, however many there are.
        let mut choose_probability = || [0.0, 0.5, 0.9, 1.0][rng.usize(..4)];
        let (name_probability, sector_probability) = (choose_probability(), choose_probability());
        let mut names = state.stored_names.clone();
        for change in state.unsynced_names.iter().filter(|_| rng.f64() < name_probability) {
            change.apply(&mut names);
        }
        let files = names.into_iter().map(|(name, inode_index)| {
            (name, state.inodes[inode_index].simulate_power_cut(sector_probability, rng))
        });
        Self::with_files(&files.collect(), rng)
    }

    /// Makes `failing_calls` fail. The next call has index 0.
    pub fn inject_fault(&self, fault: Fault, failing_calls: Range<usize>) {
        let mut state = self.state.lock();
        state.fault_plan = Some((fault, failing_calls));
        state.call_count = 0;
    }

    pub fn halt_at(&self, call_index: usize) {
        self.inject_fault(Fault::Halt, call_index..usize::MAX);
    }

    /// Stops injecting faults, and returns whether any call has failed.
    pub fn clear_fault(&self) -> bool {
        let has_failed = self.has_failed();
        self.state.lock().fault_plan = None;
        has_failed
    }

    pub fn has_failed(&self) -> bool {
        let state = self.state.lock();
        state.fault_plan.as_ref().is_some_and(|(_, failing_calls)| state.call_count > failing_calls.start)
    }

    pub fn set_write_hook(&self, hook: Option<WriteHook>) {
        *self.hook.lock() = hook;
    }

    /// Every file as a process sees it.
    pub fn read_files(&self) -> BTreeMap<String, Vec<u8>> {
        let state = self.state.lock();
        state
            .names
            .iter()
            .map(|(name, &inode_index)| (name.clone(), state.inodes[inode_index].cached.clone()))
            .collect()
    }

    /// Replaces a file durably, bypassing fault injection and the write hook.
    pub fn replace_file(&self, name: &str, bytes: Vec<u8>) {
        let mut state = self.state.lock();
        let inode = state.inodes.len();
        state.inodes.push(Inode { cached: bytes.clone(), stored: bytes, ..Inode::default() });
        state.names.insert(name.into(), inode);
        state.stored_names.insert(name.into(), inode);
    }

    pub fn to_shared_disk(&self) -> Arc<dyn Disk> {
        Arc::new(self.clone())
    }

    fn create_handle(&self, name: &str, inode: usize, mode: OpenMode) -> Arc<dyn File> {
        Arc::new(SimulatedFile { disk: self.clone(), name: name.into(), inode, mode })
    }

    fn change_names(&self, from: &str, keeps_source: bool, to: Option<&str>) -> io::Result<()> {
        let mut state = self.state.lock();
        state.check_fault(true)?;
        let inode = state.find_inode(from)?;
        if keeps_source && to.is_some_and(|to| state.names.contains_key(to)) {
            return Err(io::ErrorKind::AlreadyExists.into());
        }
        state.apply_name_change(NameChange {
            removed: (!keeps_source).then(|| from.into()),
            added: to.map(|to| (to.into(), inode)),
        });
        Ok(())
    }
}

impl DiskState {
    fn check_fault(&mut self, is_modification: bool) -> io::Result<()> {
        let Some((fault, failing_calls)) = &self.fault_plan else { return Ok(()) };
        if *fault == Fault::Halt && !is_modification {
            return Ok(());
        }
        self.call_count += 1;
        if failing_calls.contains(&(self.call_count - 1)) { Err(fault.to_io_error()) } else { Ok(()) }
    }

    /// Whether the latest call came after the one at which the disk halted.
    fn had_halted(&self) -> bool {
        matches!(&self.fault_plan, Some((Fault::Halt, failing_calls)) if self.call_count > failing_calls.start + 1)
    }

    fn find_inode(&self, name: &str) -> io::Result<usize> {
        self.names.get(name).copied().ok_or_else(|| io::ErrorKind::NotFound.into())
    }

    fn apply_name_change(&mut self, change: NameChange) {
        change.apply(&mut self.names);
        self.unsynced_names.push(change);
    }
}

impl NameChange {
    fn apply(&self, names: &mut BTreeMap<String, usize>) {
        if let Some(name) = &self.removed {
            names.remove(name);
        }
        names.extend(self.added.clone());
    }
}

impl Inode {
    fn write(&mut self, offset: usize, bytes: &[u8]) {
        if !bytes.is_empty() {
            let end = offset + bytes.len();
            self.cached.resize(self.cached.len().max(end), 0);
            self.cached[offset..end].copy_from_slice(bytes);
            self.dirty_sectors.extend(offset / SECTOR_BYTES..end.div_ceil(SECTOR_BYTES));
        }
    }

    /// The stored contents after `size` and the dirty sectors that `is_sector_stored` selects have reached the disk.
    fn compute_stored_bytes(&self, size: usize, mut is_sector_stored: impl FnMut() -> bool) -> Vec<u8> {
        let mut bytes = self.stored.clone();
        bytes.resize(size, 0);
        let end = size.min(self.cached.len());
        for sector in self.dirty_sectors.iter().filter(|_| is_sector_stored()) {
            let range = (sector * SECTOR_BYTES).min(end)..((sector + 1) * SECTOR_BYTES).min(end);
            bytes[range.clone()].copy_from_slice(&self.cached[range]);
        }
        bytes
    }

    fn simulate_power_cut(&self, sector_probability: f64, rng: &mut Rng) -> Vec<u8> {
        let (stored_size, cached_size) = (self.stored.len(), self.cached.len());
        let size =
            [stored_size, cached_size, cached_size, rng.usize(stored_size.min(cached_size)..=cached_size)]
                [rng.usize(..4)];
        self.compute_stored_bytes(size, || rng.f64() < sector_probability)
    }
}

impl Disk for SimulatedDisk {
    fn path(&self) -> &Path {
        Path::new(DIRECTORY_PATH)
    }

    fn boot_id(&self) -> u64 {
        self.state.lock().boot_id
    }

    fn identity(&self) -> FileIdentity {
        FileIdentity::default()
    }

    fn list(&self) -> io::Result<Vec<String>> {
        let mut state = self.state.lock();
        state.check_fault(false)?;
        let mut names: Vec<_> = state.names.keys().cloned().collect();
        state.rng.shuffle(&mut names);
        Ok(names)
    }

    fn create(&self, name: &str) -> io::Result<Arc<dyn File>> {
        let mut state = self.state.lock();
        state.check_fault(true)?;
        let inode = state.find_inode(name).unwrap_or_else(|_| {
            let inode = state.inodes.len();
            state.inodes.push(Inode::default());
            state.apply_name_change(NameChange { removed: None, added: Some((name.into(), inode)) });
            inode
        });
        state.inodes[inode].cached.clear();
        Ok(self.create_handle(name, inode, OpenMode::ReadWrite))
    }

    fn open(&self, name: &str, mode: OpenMode) -> io::Result<Arc<dyn File>> {
        let mut state = self.state.lock();
        state.check_fault(false)?;
        Ok(self.create_handle(name, state.find_inode(name)?, mode))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.change_names(from, false, Some(to))
    }

    fn hard_link(&self, from: &str, to: &str) -> io::Result<()> {
        self.change_names(from, true, Some(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.change_names(name, false, None)
    }

    fn sync(&self) -> io::Result<()> {
        let mut state = self.state.lock();
        state.check_fault(true)?;
        state.stored_names = state.names.clone();
        state.unsynced_names.clear();
        Ok(())
    }
}

impl File for SimulatedFile {
    fn identity(&self) -> io::Result<FileIdentity> {
        Ok(FileIdentity::default())
    }

    fn size(&self) -> io::Result<u64> {
        let mut state = self.disk.state.lock();
        state.check_fault(false)?;
        Ok(state.inodes[self.inode].cached.len() as u64)
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let mut state = self.disk.state.lock();
        state.check_fault(false)?;
        let bytes = state.inodes[self.inode].cached.get(offset as usize..offset as usize + buffer.len());
        buffer.copy_from_slice(bytes.ok_or(io::ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    fn write_at(&self, offset: u64, header: &[u8], payload: &[u8]) -> io::Result<()> {
        assert!(self.mode == OpenMode::ReadWrite);
        // The hook is removed while it runs, so that its own writes do not call it again.
        let hook = self.disk.hook.lock().take();
        if let Some(mut hook) = hook {
            hook(&self.name);
            self.disk.set_write_hook(Some(hook));
        }
        let mut state = self.disk.state.lock();
        let mut bytes = [header, payload].concat();
        let result = state.check_fault(true);
        if result.is_err() {
            // A write that stops inside a header is the case most likely to be mishandled.
            let limit = if state.rng.bool() { bytes.len() } else { header.len() };
            bytes.truncate(if state.had_halted() { 0 } else { state.rng.usize(..limit.max(1)) });
        }
        state.inodes[self.inode].write(offset as usize, &bytes);
        result
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        assert!(self.mode == OpenMode::ReadWrite);
        let mut state = self.disk.state.lock();
        state.check_fault(true)?;
        state.inodes[self.inode].cached.resize(size as usize, 0);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let mut state = self.disk.state.lock();
        let result = state.check_fault(true);
        let is_halted = matches!(state.fault_plan, Some((Fault::Halt, _)));
        let inode = &mut state.inodes[self.inode];
        if result.is_ok() {
            inode.stored = inode.compute_stored_bytes(inode.cached.len(), || true);
        }
        // As on Linux, a failed sync marks its pages clean, and reads still get them from the page cache.
        if result.is_ok() || !is_halted {
            inode.dirty_sectors.clear();
        }
        result
    }
}

#[test]
fn a_power_cut_tears_only_what_is_unsynced() {
    let mut rng = create_rng(1);
    let disk = SimulatedDisk::new(&mut rng);
    let file = disk.create("file").unwrap();
    file.write_at(0, &[], &[1; SECTOR_BYTES]).unwrap();
    file.sync().unwrap();
    assert!((0..100).any(|_| disk.after_crash(Crash::PowerCut, &mut rng).read_files().is_empty()));
    disk.sync().unwrap();
    file.write_at(SECTOR_BYTES as u64, &[], &[2; 2 * SECTOR_BYTES]).unwrap();
    let outcomes: Vec<_> =
        (0..200).map(|_| disk.after_crash(Crash::PowerCut, &mut rng).read_files()["file"].clone()).collect();
    assert!(outcomes.iter().all(|bytes| bytes.starts_with(&[1; SECTOR_BYTES])));
    assert!(outcomes.iter().any(|bytes| bytes.last() == Some(&2) && bytes[SECTOR_BYTES] == 0));
}

#[test]
fn a_failed_sync_loses_its_pages_even_if_a_later_sync_succeeds() {
    let mut rng = create_rng(2);
    let disk = SimulatedDisk::new(&mut rng);
    disk.replace_file("file", Vec::new());
    let file = disk.open("file", OpenMode::ReadWrite).unwrap();
    file.write_at(0, &[], &[1]).unwrap();
    disk.inject_fault(Fault::Io, 0..1);
    assert!(file.sync().is_err() && file.sync().is_ok());
    assert_eq!(disk.after_crash(Crash::Kill, &mut rng).read_files()["file"], [1]);
    assert_eq!(disk.after_crash(Crash::PowerCut, &mut rng).read_files()["file"], [0]);
}
