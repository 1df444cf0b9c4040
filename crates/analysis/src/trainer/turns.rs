//! Tells a trainer's loaders apart, and says whose turn each piece of its time is in.

use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};

use feedscope_attribute::{Attribution, Phase};
use feedscope_profile::{FrameKind, Profile, StackId, ThreadId};
use rustc_hash::{FxHashMap, FxHasher};

use super::{Piece, State, Watched};

/// What tells one loader from another: its own identity where that was read, and else who asks it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Key {
    Instance(u16),
    /// The functions that lead to the trainer's loop, and the line in it.
    Site(u64, u32),
}

/// A wait under this many nanoseconds may have the stack of an earlier one, from another loader's turn.
const OWN_STACK: u64 = 2_000_000;

/// Whether `piece` may be wrong about a loader whose count tells better when it is asked.
fn is_doubtful(piece: &Piece, key: Option<Key>) -> bool {
    let is_off_cpu = matches!(piece.state, State::Blocked | State::Queued);
    is_off_cpu && piece.span.end - piece.span.start < OWN_STACK && matches!(key, Some(Key::Instance(_)))
}

/// Sets each piece's loader and turn. Returns each loader's turn and iterators.
pub(super) fn assign<'a>(
    profile: &Profile,
    attribution: &Attribution,
    thread: ThreadId,
    pieces: &mut [Piece],
    watched: &'a [Watched],
) -> Vec<(usize, Vec<&'a Watched>)> {
    let own: Vec<_> = watched.iter().filter(|it| it.thread == thread).collect();
    let alias = same_loaders(&own);
    let keys = keys_of(profile, attribution, pieces, &own, &alias);

    // A well-fed trainer is seldom seen asking, but its loader's count shows whose turn it is.
    let asked =
        pieces.iter().zip(&keys).filter(|(it, key)| it.phase == Phase::Batch && !is_doubtful(it, **key));
    let counted = own.iter().flat_map(|it| {
        it.counts.iter().filter(|(_, count)| *count > 0).map(|(time, _)| (*time, it.instance))
    });
    let mut events: Vec<(u64, Key)> = (asked.filter_map(|(it, key)| Some((it.span.end, (*key)?))))
        .chain(counted.map(|(time, instance)| (time, Key::Instance(alias[&instance]))))
        .collect();
    events.sort_unstable();
    let mut loaders = Vec::new();
    let mut index_of = |key: Key| {
        loaders.iter().position(|known| *known == key).unwrap_or_else(|| {
            loaders.push(key);
            loaders.len() - 1
        })
    };
    let mut events: Vec<(u64, usize)> = events.into_iter().map(|(time, key)| (time, index_of(key))).collect();
    let iterators: Vec<Vec<_>> = (loaders.iter())
        .map(|&key| own.iter().copied().filter(|it| Key::Instance(alias[&it.instance]) == key).collect())
        .collect();
    let turns = turns(&events, &iterators.iter().map(|it| long_passes(it)).collect::<Vec<_>>());
    // Lines that are asked in the same iterations and have no identities are parts of one loader.
    let joined = |index: usize| if matches!(loaders[index], Key::Site(..)) { turns[index] } else { index };
    events.iter_mut().for_each(|(_, index)| *index = joined(*index));

    for (piece, key) in pieces.iter_mut().zip(keys) {
        let after = events.partition_point(|(time, _)| *time <= piece.span.end);
        let (last, next) = (after.checked_sub(1).map(|at| events[at].1), events.get(after).map(|it| it.1));
        let keyed = key.and_then(|key| loaders.iter().position(|known| *known == key)).map(joined);
        let in_turn = |index: &usize| [last, next].into_iter().flatten().any(|it| turns[it] == turns[*index]);
        let keyed = keyed.filter(|index| !is_doubtful(piece, key) || in_turn(index));
        piece.loader =
            keyed.or(if piece.phase == Phase::Starting { next.or(last) } else { last.or(next) }).unwrap_or(0);
        piece.turn = turns.get(piece.loader).copied().unwrap_or(0);
    }
    match loaders.is_empty() {
        true => vec![(0, Vec::new())],
        false => turns.into_iter().zip(iterators).collect(),
    }
}

/// A job that builds its loader anew for each epoch has one loader. Each instance gets the first of its like.
fn same_loaders(own: &[&Watched]) -> BTreeMap<u16, u16> {
    let mut lives = BTreeMap::<u16, (u64, u64, &Watched)>::new();
    for it in own {
        let (first, last) = (it.counts[0].0, it.counts[it.counts.len() - 1].0);
        let life = lives.entry(it.instance).or_insert((first, last, it));
        life.1 = life.1.max(last);
    }
    let mut lives: Vec<_> = lives.into_iter().collect();
    lives.sort_by_key(|(_, (first, ..))| *first);
    let peak = |it: &Watched| it.counts.iter().map(|(_, count)| *count).max().unwrap_or(0);
    let mut firsts: Vec<(u16, u64, &Watched)> = Vec::new();
    let mut alias = BTreeMap::new();
    for (instance, (first, last, it)) in lives {
        let alike = |other: &Watched| {
            it.settings.is_some()
                && other.settings == it.settings
                && peak(other).abs_diff(peak(it)) <= 1 + peak(it).unsigned_abs() / 10
        };
        match firsts.iter_mut().find(|(_, end, other)| *end <= first && alike(other)) {
            Some((known, end, _)) => {
                alias.insert(instance, *known);
                *end = last;
            }
            None => {
                alias.insert(instance, instance);
                firsts.push((instance, last, it));
            }
        }
    }
    alias
}

/// The loader that each piece asks, where its stack shows that.
fn keys_of(
    profile: &Profile,
    attribution: &Attribution,
    pieces: &[Piece],
    own: &[&Watched],
    alias: &BTreeMap<u16, u16>,
) -> Vec<Option<Key>> {
    let mut sites = FxHashMap::<StackId, Key>::default();
    let mut site = |stack: StackId| {
        let ask = attribution.asking_part(stack)?;
        Some(*sites.entry(ask).or_insert_with(|| {
            let mut path = FxHasher::default();
            let python =
                profile.walk(ask).filter(|&frame| profile.function_of(frame).kind == FrameKind::Python);
            python.for_each(|frame| profile.frames[frame].function.hash(&mut path));
            Key::Site(path.finish(), profile.frames[profile.stacks[ask].frame].line)
        }))
    };
    let instance = |stack| Some(Key::Instance(*alias.get(&attribution.loader_instance(stack)?)?));
    let seen: Vec<_> = (pieces.iter())
        .map(|it| {
            it.stack
                .filter(|_| it.phase != Phase::None)
                .map_or((None, None), |stack| (instance(stack), site(stack)))
        })
        .collect();
    // Around a loader that was read, wrappers and freeing the old batch have no identity of their own.
    let mut first_asks = BTreeMap::<Key, (usize, usize)>::new();
    let mut wraps_known = BTreeMap::<Key, bool>::new();
    for (at, (piece, (instance, site))) in pieces.iter().zip(&seen).enumerate() {
        let Some(site) = site else { continue };
        let ruled = || piece.stack.is_some_and(|stack| attribution.loader_kind(stack).is_some());
        let known = wraps_known.entry(*site).or_default();
        *known =
            *known || instance.is_some() || (!own.is_empty() && (piece.phase != Phase::Batch || ruled()));
        if piece.phase == Phase::Batch {
            first_asks.entry(*site).or_insert((at, at)).1 = at;
        }
    }
    let rarely_seen = |site: &Key| first_asks.get(site).is_none_or(|(first, last)| last - first < 8);
    // A line that only gets the first batch ahead of the loop belongs to the line in the loop.
    let in_loop = |site: Key| {
        let Key::Site(path, _) = site else { return site };
        let later = first_asks.iter().filter(|(other, (first, _))| {
            matches!(other, Key::Site(same, _) if *same == path)
                && first_asks.get(&site).is_none_or(|own| own.1 < *first)
        });
        later
            .min_by_key(|(_, (first, _))| *first)
            .filter(|_| rarely_seen(&site))
            .map_or(site, |(other, _)| *other)
    };
    let key = |(instance, site): (Option<Key>, Option<Key>)| {
        instance
            .or(site.filter(|site| !wraps_known[site] && (own.is_empty() || !rarely_seen(site))).map(in_loop))
    };
    seen.into_iter().map(key).collect()
}

/// How often a loader was gone through for more than a batch or two.
fn long_passes(iterators: &[&Watched]) -> usize {
    let all = iterators.iter().flat_map(|it| it.passes());
    all.filter(|counts| counts.iter().any(|(_, count)| *count > 2)).count()
}

/// For each loader, the first of those that it alternates with from one batch to the next.
fn turns(events: &[(u64, usize)], passes: &[usize]) -> Vec<usize> {
    let loaders = passes.len();
    let mut asks = vec![0; loaders];
    let mut switches = BTreeMap::<(usize, usize), usize>::new();
    events.iter().for_each(|(_, loader)| asks[*loader] += 1);
    for pair in events.windows(2).filter(|pair| pair[0].1 != pair[1].1) {
        *switches.entry((pair[0].1.min(pair[1].1), pair[0].1.max(pair[1].1))).or_default() += 1;
    }
    let mut turns: Vec<_> = (0..loaders).collect();
    for ((one, other), count) in switches {
        // At a low rate a whole pass is only a few events, so the changes between passes must not count.
        let count = count.saturating_sub(2 * passes[one].min(passes[other]));
        if count >= 16 && 4 * count >= asks[one].min(asks[other]) {
            turns[other] = turns[one];
        }
    }
    turns
}
