//! One thread's open regions under one tracker, and the rules by which they nest.

mod quiet;

use super::boundary::Boundaries;
use super::failure::Failure;
use super::frame::{Context, EndedBy, Frame, Outcome};
use super::job::Job;
use super::thread_tag::ThreadTag;
use crate::accounting::devices::DeviceSet;
use crate::accounting::names::MAX_NAMES;
use crate::accounting::position::{ROOT, Site};
use crate::accounting::role::{Role, ThreadKind};
use highwater_runtime::problem;
use highwater_status::Phase;
use highwater_status::recording::Region;
use std::fmt::Display;
use std::num::NonZeroU64;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The most phases and scopes that can be open inside one step, or outside steps.
const MAX_DEPTH: u16 = 256;
/// A key's low bits count the stack's regions, and wrap. The high ones are the stack's number.
const COUNT_BITS: u32 = 32;
/// The most scopes that a stack remembers as other tasks'.
const MAX_FOREIGN: usize = 16;

pub(crate) struct Stack {
    boundaries: Boundaries,
    frames: Vec<Frame>,
    /// The context around the outermost frame.
    base: Context,
    kind: ThreadKind,
    devices: DeviceSet,
    number: u32,
    count: u32,
    has_stepped: bool,
    /// The paths of scopes whose guards have turned out to be another task's.
    foreign: Vec<String>,
    /// How many more outermost regions look for GPUs first.
    looks_left: u8,
}

impl Stack {
    /// A stack whose regions read `devices`. `thread` is its number in recordings.
    pub fn new(job: Arc<Job>, devices: DeviceSet, kind: ThreadKind, thread: u32) -> Self {
        static STACKS: AtomicU64 = AtomicU64::new(0);
        Self {
            boundaries: Boundaries::new(job, thread),
            frames: Vec::new(),
            base: Context::default(),
            kind,
            devices,
            number: (STACKS.fetch_add(1, Relaxed) % u64::from(u32::MAX)) as u32 + 1,
            count: 0,
            has_stepped: false,
            foreign: Vec::new(),
            looks_left: 4,
        }
    }

    #[inline]
    pub fn job(&self) -> &Arc<Job> {
        &self.boundaries.job
    }

    /// This thread's slot in `last.bin`.
    pub fn slot(&self) -> Option<usize> {
        self.boundaries.slot
    }

    pub fn devices(&self) -> DeviceSet {
        self.devices
    }

    /// A key that this stack [owns](Self::owns).
    pub fn key(&self) -> u64 {
        u64::from(self.number) << COUNT_BITS
    }

    #[inline]
    pub fn owns(&self, key: u64) -> bool {
        key >> COUNT_BITS == u64::from(self.number)
    }

    /// The context of the innermost open region.
    #[inline]
    pub fn context(&self) -> Option<Context> {
        self.frames.last().map(|frame| frame.context)
    }

    /// The error that is on its way out of this thread's regions.
    pub fn failure(&self) -> Option<Arc<Failure>> {
        self.boundaries.failure.clone()
    }

    pub fn scope_of(&self, key: u64) -> Option<u32> {
        let frame = self.frames.iter().rfind(|frame| frame.key == key)?;
        (frame.kind == Some(Region::Scope)).then_some(frame.context.scope)
    }

    pub fn enter_step(&mut self, ended_by: EndedBy) -> Option<NonZeroU64> {
        let outer = self.context().unwrap_or_default();
        if outer.phase == Some(Phase::Eval) {
            return None;
        }
        if let Some(&open) = self
            .frames
            .iter()
            .find(|frame| frame.kind == Some(Region::Step))
        {
            self.job().warnings.report(
                problem::NESTED_STEP,
                "a step began while another was open on its thread: end each step before the next",
            );
            // A closure is still running, but a guard may have been leaked, and would then
            // swallow every later step.
            if open.ended_by == EndedBy::Closure {
                return None;
            }
            self.leave(open.key, Outcome::Dropped);
        }
        if !std::mem::replace(&mut self.has_stepped, true) {
            ThreadTag {
                has_stepped: true,
                ..ThreadTag::get()
            }
            .set();
        }
        let step = Some(self.job().books.progress.lock().begin_step());
        let context = Context {
            scope: ROOT,
            phase: None,
            step,
            depth: 0,
            region: self.context().map_or(0, |outer| outer.region),
            ..self.lead()
        };
        self.push(Some(Region::Step), ended_by, context)
    }

    pub fn enter_phase(&mut self, phase: Phase, ended_by: EndedBy) -> Option<NonZeroU64> {
        if (self.frames.last()).is_some_and(|frame| frame.ended_by == EndedBy::NextPhase) {
            self.pop(Outcome::Dropped);
        }
        let mut context = self.deeper()?;
        if context.role == Role::Unrelated {
            let Context { role, team, .. } = self.lead();
            (context.role, context.team) = (role, team);
        }
        context.phase = context
            .phase
            .filter(|&outer| outer == Phase::Eval)
            .or(Some(phase));
        self.push(Some(Region::Phase), ended_by, context)
    }

    #[inline]
    pub fn imply_phase(&mut self, phase: Phase) -> Option<NonZeroU64> {
        let context = self.context()?;
        let is_wanted = context.step.is_some() && context.phase.is_none();
        (is_wanted && context.role == Role::Leader)
            .then(|| self.enter_phase(phase, EndedBy::NextPhase))?
    }

    /// Enters the scope `name`, which the program opens at `source`.
    #[inline]
    pub fn enter_named(&mut self, name: &str, source: &dyn Display) -> Option<NonZeroU64> {
        if self.foreign.iter().any(|foreign| foreign == name) {
            return self.enter_foreign(name, source);
        }
        let mut outer = self.deeper()?;
        if self.kind == ThreadKind::Pool {
            outer = self.outside_sibling(name).unwrap_or(outer);
        }
        self.enter_inside(outer, name, source)
    }

    /// Puts another task's scope under all frames, so that it becomes part of no path.
    #[cold]
    fn enter_foreign(&mut self, name: &str, source: &dyn Display) -> Option<NonZeroU64> {
        let depth = self.deeper()?.depth;
        let key = self.enter_inside(
            Context {
                depth,
                ..Context::default()
            },
            name,
            source,
        )?;
        self.frames.rotate_right(1);
        self.note_open();
        Some(key)
    }

    #[inline]
    fn enter_inside(
        &mut self,
        outer: Context,
        name: &str,
        source: &dyn Display,
    ) -> Option<NonZeroU64> {
        let Boundaries { names, job, .. } = &mut self.boundaries;
        let Some(scope) = names.child(&job.books.names, outer.scope, name, source) else {
            job.warnings.report(
                problem::SCOPE_NAMES,
                format_args!(
                    "there are over {MAX_NAMES} scope paths, and new ones count as part of their \
                     parents: keep step numbers and the like out of scope names"
                ),
            );
            return None;
        };
        let path_depth = outer.path_depth.saturating_add(1);
        self.push_scope(scope, path_depth, outer)
    }

    #[inline]
    fn push_scope(&mut self, scope: u32, path_depth: u16, outer: Context) -> Option<NonZeroU64> {
        if self.boundaries.quiet_log.is_some() && outer.role == Role::Leader && outer.step.is_some()
        {
            return self.push_quiet(scope, path_depth);
        }
        let context = Context {
            scope,
            path_depth,
            ..outer
        };
        self.push(Some(Region::Scope), EndedBy::Guard, context)
    }

    /// While a pool's thread waits inside `expert0`, it may pick up the task that opens `expert3`.
    /// So a scope whose name differs from an open one's only in its digits goes beside that one.
    fn outside_sibling(&self, name: &str) -> Option<Context> {
        let letters = |text: &'_ str| text.replace(|letter: char| letter.is_ascii_digit(), "");
        let is_sibling = |frame: &Frame| {
            let open = self.boundaries.names.get(frame.context.scope);
            frame.kind == Some(Region::Scope)
                && open.is_some_and(|open| letters(&open.part) == letters(name))
        };
        let place = self.frames.iter().position(is_sibling)?;
        let outside = place
            .checked_sub(1)
            .map_or(self.base, |before| self.frames[before].context);
        Some(Context {
            depth: self.context()?.depth + 1,
            ..outside
        })
    }

    /// The number of the scope `name` inside the scope `parent`.
    pub fn scope_named(&mut self, parent: u32, name: &str, source: &dyn Display) -> Option<u32> {
        let Boundaries { names, job, .. } = &mut self.boundaries;
        names.learn(&job.books.names, parent);
        names.child(&job.books.names, parent, name, source)
    }

    /// Enters a scope by its number, whatever scope is open.
    pub fn reenter(&mut self, scope: u32) -> Option<NonZeroU64> {
        let outer = self.deeper()?;
        let Boundaries { names, job, .. } = &mut self.boundaries;
        let path_depth = names.learn(&job.books.names, scope)?;
        self.push_scope(scope, path_depth, outer)
    }

    /// The scope from which `scope` was first entered.
    pub fn parent_of(&mut self, scope: u32) -> Option<u32> {
        let Boundaries { names, job, .. } = &mut self.boundaries;
        names.learn(&job.books.names, scope)?;
        names.parent(scope).filter(|&parent| parent != ROOT)
    }

    /// Whether `scope` was first entered from the scope that is open.
    #[inline]
    pub fn is_parent_of(&self, scope: u32) -> bool {
        let open = self.context().map(|context| context.scope);
        open.is_some() && open == self.boundaries.names.parent(scope)
    }

    /// Takes on a context from another thread or task. With `None`, the next region is outermost.
    pub fn enter_carried(&mut self, carried: Option<Context>) -> Option<NonZeroU64> {
        let context = match carried {
            Some(context) => Context {
                role: context.role.carried(),
                ..context
            },
            None => Context {
                team: self.number,
                ..Context::default()
            },
        };
        let Boundaries { names, job, .. } = &mut self.boundaries;
        names.learn(&job.books.names, context.scope);
        self.push(None, EndedBy::Guard, context)
    }

    /// Makes this a thread of the training loop, and returns its outermost context.
    fn lead(&mut self) -> Context {
        self.kind = ThreadKind::Training;
        let Boundaries { slot, job, .. } = &mut self.boundaries;
        *slot = slot.or_else(|| job.take_slot(true));
        Context {
            role: Role::Leader,
            team: self.number,
            ..Context::default()
        }
    }

    /// The context in which a new phase or scope begins.
    #[inline]
    fn deeper(&mut self) -> Option<Context> {
        let outer = self.context().unwrap_or_else(|| self.outermost());
        if outer.depth >= MAX_DEPTH {
            self.job().warnings.report(
                problem::SCOPE_DEPTH,
                format_args!(
                    "scopes are nested {MAX_DEPTH} deep, and deeper ones count as part of their \
                     parents: look for a guard that is never dropped"
                ),
            );
            return None;
        }
        Some(Context {
            depth: outer.depth + 1,
            ..outer
        })
    }

    /// The context around a region that begins with nothing open on this thread.
    fn outermost(&mut self) -> Context {
        let (Boundaries { names, job, .. }, mut leader) = (&mut self.boundaries, None);
        let role = self.kind.role(|| {
            let main = job.books.devices.get(job.books.devices.main())?;
            let leading = main.with(|account| account.leading().copied())?;
            leader = leading.filter(|info| info.role.leads());
            Some(leader?.step)
        });
        self.base = match (role, leader) {
            (Role::Leader, _) => self.lead(),
            (Role::Worker, Some(leader)) => {
                names.learn(&job.books.names, leader.position.scope);
                Context::of_worker_in(&leader)
            }
            _ => Context {
                team: self.number,
                ..Context::default()
            },
        };
        self.base
    }

    #[inline]
    fn push(
        &mut self,
        kind: Option<Region>,
        ended_by: EndedBy,
        mut context: Context,
    ) -> Option<NonZeroU64> {
        let all = &self.boundaries.job.books.devices;
        let is_outermost = kind == Some(Region::Step) || self.frames.is_empty();
        if is_outermost && (self.looks_left > 0 || all.has_news()) {
            self.looks_left = self.looks_left.saturating_sub(1);
            all.discover();
        }
        let main = match all.main() {
            main if self.devices.contains(main) => main,
            main => { self.devices }.next().unwrap_or(main),
        };
        self.count = self.count.wrapping_add(1);
        let (key, parent) = (self.key() | u64::from(self.count), context.region);
        context.region = kind.map_or(parent, |_| key);
        let mut frame = Frame {
            key,
            kind,
            ended_by,
            context,
            position: context.position(),
            site: Site::new(context.position(), context.step.is_some()),
            devices: match kind {
                Some(Region::Scope) => all.quick(self.devices, main),
                Some(_) => all.present(self.devices),
                None => DeviceSet::NONE,
            },
            main,
            began_in_panic: std::thread::panicking(),
            has_span: false,
            is_quiet: false,
        };
        if let Some(kind) = kind {
            self.boundaries.begin(&mut frame, kind, parent);
        }
        self.boundaries.note_open(Some(&frame));
        self.frames.push(frame);
        NonZeroU64::new(key)
    }

    #[inline]
    fn pop(&mut self, outcome: Outcome<'_>) {
        if let Some(frame) = self.frames.pop() {
            self.end(&frame, outcome);
        }
    }

    #[inline]
    fn end(&mut self, frame: &Frame, outcome: Outcome<'_>) {
        if frame.is_quiet {
            self.end_quiet(frame, outcome);
        } else if let Some(kind) = frame.kind {
            self.boundaries.end(frame, kind, outcome);
        }
        self.note_open();
    }

    /// Says again what this stack has open, as when the thread comes back to it.
    #[inline]
    pub fn note_open(&self) {
        self.boundaries.note_open(self.frames.last());
    }

    /// Ends the region `key`, if it is still open, and all that is open inside it.
    #[inline]
    pub fn leave(&mut self, key: u64, outcome: Outcome<'_>) {
        if self.frames.last().is_some_and(|frame| frame.key == key) {
            self.pop(outcome);
        } else if let Some(place) = self.frames.iter().rposition(|frame| frame.key == key) {
            self.leave_outer(place, outcome);
        }
    }

    fn leave_outer(&mut self, place: usize, outcome: Outcome<'_>) {
        let inside = &self.frames[place + 1..];
        // The guard is most likely that of another task on this thread, which has no say in the step.
        if inside.iter().any(|frame| frame.kind == Some(Region::Step)) {
            self.job().warnings.report(
                problem::GUARD_ORDER,
                "a guard from before a step was dropped during it: in asynchronous code, hold no \
                 guard across an `.await`, and use `highwater::future`",
            );
            let frame = self.frames.remove(place);
            let name = self.boundaries.names.get(frame.context.scope);
            if let Some(name) = name.filter(|name| !self.foreign.contains(&name.path)) {
                self.foreign.push(name.path.clone());
                self.foreign.truncate(MAX_FOREIGN);
            }
            return self.end(&frame, outcome);
        }
        while self.frames.len() > place + 1 {
            if (self.frames.last()).is_some_and(|inner| inner.ended_by != EndedBy::NextPhase) {
                self.job().warnings.report(
                    problem::GUARD_ORDER,
                    "a region ended before one inside it, which ends with it: drop guards in \
                     reverse order, and leak none",
                );
            }
            self.pop(outcome);
        }
        self.pop(outcome);
    }

    /// Leaves the open regions' spans, since the task that owns this stack yields its thread.
    pub fn suspend(&self) {
        self.boundaries
            .spans
            .iter()
            .rev()
            .for_each(|(_, span)| span.exit());
    }

    /// Undoes [`suspend`](Self::suspend), on any thread.
    pub fn resume(&self) {
        self.boundaries
            .spans
            .iter()
            .for_each(|(_, span)| span.enter());
        self.note_open();
    }

    /// Ends all that is open, as the thread turns to another tracker.
    pub fn unwind(mut self) {
        while !self.frames.is_empty() {
            self.pop(Outcome::Dropped);
        }
        if let Some(failure) = self
            .boundaries
            .failure
            .take()
            .filter(|_| self.job().is_live())
        {
            self.job().failures.adopt(failure);
        }
    }
}

impl Drop for Stack {
    fn drop(&mut self) {
        // Only a thread's end leaves frames. Its subscriber's thread-locals may be gone by now.
        self.boundaries.spans.drain(..).for_each(std::mem::forget);
        if !self.job().is_live() {
            return;
        }
        if let Some(failure) = self.failure() {
            self.job().failures.note_left_unresolved(failure);
        }
        if let Some(context) = self.context() {
            self.job().failures.note_left_open(context);
            self.frames
                .iter()
                .rev()
                .for_each(|frame| self.boundaries.abandon(frame));
            self.boundaries.note_open(None);
        }
        if let Some(slot) = self.boundaries.slot {
            self.job().return_slot(slot);
        }
    }
}
