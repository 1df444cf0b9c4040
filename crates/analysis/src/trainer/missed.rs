//! Estimates what a trainer did in the pieces whose stacks were missed.
//!
//! Left out, they would make it look better fed: ticks in the kernel and very short waits are missed most
//! just after a wait for a batch. So each goes as the pieces that were seen at the same place between two
//! blocks.

use feedscope_attribute::Phase;
use rustc_hash::FxHashMap;

use super::{Piece, State};
use crate::length;

/// In seconds: a shorter wait may be the sum of several, and one of this length is a block.
pub(super) const BLOCK: f64 = 0.002;
/// In nanoseconds: what ends this soon after a block is mostly the rest of the same call.
const SOON: u64 = 2_500_000;
/// The seconds of evidence that a wider estimate counts as, beside those of a narrower one.
const PRIOR: f64 = 0.015;

/// Whether the blocks before and after a piece are lost time, and whether it ends soon after the first.
type Place = (Option<bool>, Option<bool>, bool);

fn is_missed(piece: &Piece) -> bool {
    piece.lost.is_some_and(f64::is_nan)
}

fn is_block(piece: &Piece) -> bool {
    piece.state == State::Blocked && length(&piece.span) >= BLOCK
}

/// For a block that was seen, whether it is lost time.
fn kind(piece: &Piece) -> Option<bool> {
    (is_block(piece) && piece.stack.is_some()).then_some(piece.phase != Phase::None)
}

/// `exact` says that each block has its own piece.
pub(super) fn estimate(pieces: &mut [Piece], exact: bool) {
    if exact {
        match_blocks(pieces);
    }
    let places = places(pieces);
    let asks = |piece: &Piece| piece.phase == Phase::Batch;
    // A trainer that is seldom seen asking goes on long after it last was.
    let is_fed = pieces.iter().filter(|piece| asks(piece)).count() < 20;
    let end =
        pieces.iter().rposition(|piece| asks(piece) || (is_fed && piece.own_work)).map_or(0, |last| last + 1);
    let used = pieces.iter().position(asks).unwrap_or(end)..end;
    let mut seen = FxHashMap::<(Option<Place>, Option<State>), (f64, f64)>::default();
    for (piece, &place) in pieces[used.clone()].iter().zip(&places[used]) {
        let Some(lost) = piece.lost.filter(|_| piece.stack.is_some()) else { continue };
        let keys: &[_] = match piece.state {
            State::Running => &[(None, None), (Some(place), None)],
            State::Hidden => &[(None, None), (Some(place), None), (Some(place), Some(State::Hidden))],
            State::Blocked if !is_block(piece) => &[(None, Some(State::Blocked))],
            _ => &[],
        };
        for key in keys {
            let sums = seen.entry(*key).or_default();
            *sums = (sums.0 + lost * length(&piece.span), sums.1 + length(&piece.span));
        }
    }
    let share = |key, wider: f64, prior: f64| {
        seen.get(&key).map_or(wider, |(lost, all)| (lost + wider * prior) / (all + prior))
    };
    let (anywhere, of_short_waits) =
        (share((None, None), 0.0, 1e-9), share((None, Some(State::Blocked)), 0.0, BLOCK));
    // Between a wait and a step that blocks, the place says more than native frames, which most Python code shares.
    let is_open = |piece: &Piece, (before, after, _): Place| {
        let inferred = piece.state == State::Running && piece.stack.is_none() && piece.lost.is_some();
        is_missed(piece) || (inferred && before.is_some() && after.is_some() && before != after)
    };
    for (piece, place) in pieces.iter_mut().zip(places).filter(|(piece, place)| is_open(piece, *place)) {
        let there = share((Some(place), None), anywhere, PRIOR);
        piece.lost = Some(match piece.state {
            State::Hidden => share((Some(place), Some(State::Hidden)), there, 4.0 * PRIOR),
            // A batch that has come is handed over in a few brief exchanges.
            State::Blocked if place.0 == Some(true) && place.2 && length(&piece.span) < BLOCK => 1.0,
            State::Blocked => there.max(of_short_waits),
            _ => there,
        });
    }
    // A sum of very short waits has the stack of the last that was seen, which may be long ago.
    for piece in pieces.iter_mut().filter(|it| exact && it.is_wait && length(&it.span) < BLOCK) {
        (piece.stack, piece.phase, piece.own_work) = (None, Phase::None, false);
    }
}

fn places(pieces: &[Piece]) -> Vec<Place> {
    let mut before: Option<(bool, u64)> = None;
    let mut places = Vec::with_capacity(pieces.len());
    for piece in pieces {
        places.push((
            before.map(|it| it.0),
            None,
            before.is_some_and(|(_, end)| piece.span.end - end < SOON),
        ));
        before = kind(piece).map(|lost| (lost, piece.span.end)).or(before);
    }
    let mut after = None;
    for (piece, place) in pieces.iter().zip(&mut places).rev() {
        place.1 = after;
        after = kind(piece).or(after);
    }
    places
}

/// Gives a block that no look saw the stack of the block nearest in length among those that follow the same
/// kind of block.
fn match_blocks(pieces: &mut [Piece]) {
    let size = |piece: &Piece| piece.span.end - piece.span.start;
    let befores: Vec<_> = places(pieces).into_iter().map(|place| place.0).collect();
    let known = pieces.iter().enumerate().filter(|(_, piece)| kind(piece).is_some());
    let mut known: Vec<_> = known.map(|(at, piece)| (befores[at], size(piece), at)).collect();
    known.sort_unstable();
    for at in 0..pieces.len() {
        let (piece, own) = (&pieces[at], size(&pieces[at]));
        if !(is_block(piece) && is_missed(piece)) {
            continue;
        }
        let next = known.partition_point(|it| *it < (befores[at], own, 0));
        let near = known[next.saturating_sub(1)..known.len().min(next + 1)].iter();
        let alike = near.filter(|it| it.0 == befores[at] && it.1.abs_diff(own) <= own / 2);
        if let Some(&(.., donor)) = alike.min_by_key(|it| it.1.abs_diff(own)) {
            pieces[at] = Piece { span: piece.span.clone(), ..pieces[donor].clone() };
        }
    }
}
