//! The best k of a row of logits, and its log-softmax normalizer, in one pass over memory.
//!
//! The kernel is plain Rust over fixed-size lanes, compiled once for each instruction set and
//! chosen at run time. Each block's maximum is kept, so that selection only revisits the few
//! blocks that can hold one of the best.

use std::array::from_fn;

use crate::Error;

const LANES: usize = 32;
const BLOCK: usize = 512;

/// Room for two values a logit, kept between blocks so that it is cleared only once.
#[repr(align(64))]
pub struct Scratch([[[f32; LANES]; BLOCK / LANES]; 2]);

/// A float type in which an engine can give its logits.
pub trait Logit: Copy + PartialOrd + Into<f64> + Send + Sync {
    /// The logit of a token that cannot be sampled, which is negative infinity.
    const MASKED: Self;

    /// The block's maximum, and the sum of `exp(logit - max)`, in which NaN counts as masked. The
    /// sum means nothing if the block has a logit above `max`.
    fn max_and_sum_exp<const FMA: bool>(
        block: &[Self; BLOCK],
        max: Self,
        scratch: &mut Scratch,
    ) -> (Self, f64);
}

impl Logit for f32 {
    const MASKED: Self = Self::NEG_INFINITY;

    /// Each term is a power of two times `2^fraction`, within 2e-7. Two short loops overlap their
    /// iterations better than one long one.
    #[inline(always)]
    fn max_and_sum_exp<const FMA: bool>(
        block: &[Self; BLOCK],
        max: Self,
        scratch: &mut Scratch,
    ) -> (Self, f64) {
        use std::f32::consts::LOG2_E;
        // Adding this rounds to an integer, whose low bits are then a float's exponent.
        const ROUNDER: f32 = 1.5 * (1 << 23) as f32 + 127.0;
        // The minimax polynomial for 2^x from -0.5 to 0.5, highest power first.
        #[expect(clippy::approx_constant, reason = "the fit is near ln 2, not equal to it")]
        const TERMS: [f32; 6] =
            [0.001_326_472_7, 0.009_671_513, 0.055_507_336, 0.240_222_42, 0.693_147, 1.0];
        let multiply_add = |a: f32, b: f32, c: f32| if FMA { a.mul_add(b, c) } else { a * b + c };
        let (mut maxima, mut sums) = ([Self::MASKED; LANES], [0.0; LANES]);
        let Scratch([fractions, scales]) = scratch;
        // Without the zero, a gap could be -0.0.
        let max = max + 0.0;
        for (row, logits) in block.as_chunks::<LANES>().0.iter().enumerate() {
            // A row is two cache lines. Each of the two loops asks for half of a block's.
            prefetch(block, row);
            for (lane, &logit) in logits.iter().enumerate() {
                maxima[lane] = larger(maxima[lane], logit);
                // Compared as bits, NaN is past 80 too.
                let gap = f32::from_bits((max - logit).to_bits().min(80f32.to_bits()));
                let rounded = multiply_add(gap, -LOG2_E, ROUNDER);
                fractions[row][lane] = multiply_add(gap, -LOG2_E, ROUNDER - rounded);
                scales[row][lane] = f32::from_bits(rounded.to_bits() << 23);
            }
        }
        for (row, (fractions, scales)) in fractions.iter().zip(scales).enumerate() {
            prefetch(block, BLOCK / LANES + row);
            for (lane, sum) in sums.iter_mut().enumerate() {
                let horner = |power, &term| multiply_add(power, fractions[lane], term);
                *sum = multiply_add(TERMS[1..].iter().fold(TERMS[0], horner), scales[lane], *sum);
            }
        }
        (fold_lanes(maxima, larger), fold_lanes(sums, |a, b| a + b).into())
    }
}

impl Logit for f64 {
    const MASKED: Self = Self::NEG_INFINITY;

    fn max_and_sum_exp<const FMA: bool>(
        block: &[Self; BLOCK],
        max: Self,
        _: &mut Scratch,
    ) -> (Self, f64) {
        let unmasked = block.iter().filter(|&&logit| logit > Self::MASKED);
        (maximum(block), unmasked.map(|logit| (logit - max).exp()).sum())
    }
}

#[inline(always)]
fn maximum<T: Logit>(block: &[T; BLOCK]) -> T {
    let mut maxima = [T::MASKED; LANES];
    for lanes in block.as_chunks::<LANES>().0 {
        for (max, &logit) in maxima.iter_mut().zip(lanes) {
            *max = larger(*max, logit);
        }
    }
    fold_lanes(maxima, larger)
}

/// Unlike `max`, this is one instruction. It keeps `known` if `other` is NaN.
#[inline(always)]
fn larger<T: PartialOrd>(known: T, other: T) -> T {
    if other > known { other } else { known }
}

#[inline(always)]
fn fold_lanes<T: Copy>(lanes: [T; LANES], join: impl Fn(T, T) -> T) -> T {
    let lanes: [T; 16] = from_fn(|lane| join(lanes[lane], lanes[lane + 16]));
    let lanes: [T; 8] = from_fn(|lane| join(lanes[lane], lanes[lane + 8]));
    let lanes: [T; 4] = from_fn(|lane| join(lanes[lane], lanes[lane + 4]));
    // If the compiler sees that one number is wanted, it does the steps above a lane at a time.
    let lanes = std::hint::black_box(lanes);
    join(join(lanes[0], lanes[2]), join(lanes[1], lanes[3]))
}

/// Asks for one cache line of a later block, so that the wait for memory overlaps the arithmetic.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
fn prefetch(block: &[f32; BLOCK], line: usize) {
    const BLOCKS_AHEAD: usize = 3;
    const LINE: usize = 64 / size_of::<f32>();
    let address = block.as_ptr().wrapping_add(BLOCKS_AHEAD * BLOCK + line * LINE);
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has SSE. A prefetch reads nothing, so any address will do.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(address.cast());
    }
}

/// What one pass over a row of logits has found.
struct Summary<T> {
    block_maxima: Vec<T>,
    max: T,
    sum_exp: f64,
}

#[inline(always)]
fn summarize<T: Logit, const FMA: bool>(logits: &[T], normalized: bool) -> Summary<T> {
    let (blocks, remainder) = logits.as_chunks::<BLOCK>();
    let mut padded = [T::MASKED; BLOCK];
    padded[..remainder.len()].copy_from_slice(remainder);
    let (mut block_maxima, mut max, mut sum_exp) =
        (vec![T::MASKED; blocks.len() + 1], T::MASKED, 0.0);
    let scratch = &mut Scratch(Default::default());
    for (position, block_max) in block_maxima.iter_mut().enumerate() {
        let block = blocks.get(position).unwrap_or(&padded);
        // Few blocks bring a new maximum, and only those are summed twice.
        loop {
            let (found, weight) = if normalized {
                (maximum(block), 0.0)
            } else {
                T::max_and_sum_exp::<FMA>(block, max, scratch)
            };
            if found <= max {
                *block_max = found;
                sum_exp += weight;
                break;
            }
            sum_exp *= (max.into() - found.into()).exp();
            max = found;
        }
    }
    Summary { block_maxima, max, sum_exp }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512f,fma")]
fn summarize_avx512<T: Logit>(logits: &[T], normalized: bool) -> Summary<T> {
    summarize::<T, true>(logits, normalized)
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2,fma")]
fn summarize_avx2<T: Logit>(logits: &[T], normalized: bool) -> Summary<T> {
    summarize::<T, true>(logits, normalized)
}

/// An instruction set that this processor has.
#[derive(Clone, Copy, Debug)]
pub struct Kernel(Instructions);

#[derive(Clone, Copy, Debug)]
enum Instructions {
    #[cfg(target_arch = "x86_64")]
    Avx512,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    /// SSE2 on x86-64 and NEON on AArch64.
    Baseline,
}

impl Kernel {
    /// The kernels that can run here, best first.
    pub fn available() -> impl Iterator<Item = Self> {
        #[cfg(target_arch = "x86_64")]
        let wide = [
            (Instructions::Avx512, is_x86_feature_detected!("avx512f")),
            (Instructions::Avx2, is_x86_feature_detected!("avx2")),
        ]
        .map(|(set, found)| (found && is_x86_feature_detected!("fma")).then_some(set));
        #[cfg(not(target_arch = "x86_64"))]
        let wide = [None];
        wide.into_iter().flatten().chain([Instructions::Baseline]).map(Self)
    }

    /// The fastest kernel that can run here.
    pub fn best() -> Self {
        Self::available().next().unwrap_or(Self(Instructions::Baseline))
    }

    fn summarize<T: Logit>(self, logits: &[T], normalized: bool) -> Summary<T> {
        match self.0 {
            // SAFETY: a `Kernel` exists only for features that `available` has detected.
            #[cfg(target_arch = "x86_64")]
            Instructions::Avx512 => unsafe { summarize_avx512(logits, normalized) },
            // SAFETY: as above.
            #[cfg(target_arch = "x86_64")]
            Instructions::Avx2 => unsafe { summarize_avx2(logits, normalized) },
            Instructions::Baseline => {
                summarize::<T, { cfg!(target_arch = "aarch64") }>(logits, normalized)
            }
        }
    }

    /// Returns the best `k` ids with their logprobs, best first, and the row's log-sum-exp. Of
    /// equal logits the lower id comes first. If `normalized` is true, the logits are taken to be
    /// logprobs already. It fails if the row holds positive infinity or is fully masked.
    pub fn top_logprobs<T: Logit>(
        self,
        logits: &[T],
        k: usize,
        normalized: bool,
    ) -> Result<(Vec<(usize, f64)>, f64), Error> {
        let summary = self.summarize(logits, normalized);
        let max: f64 = summary.max.into();
        if max.is_infinite() {
            let fault = if max > 0.0 { "holds +inf" } else { "is fully masked" };
            return Err(Error::Argument(fault.into()));
        }
        let (shift, log_sum) = if normalized { (0.0, 0.0) } else { (max, summary.sum_exp.ln()) };
        let mut best = select(logits, &summary.block_maxima, k);
        best.iter_mut().for_each(|(_, value)| *value = *value - shift - log_sum);
        Ok((best, shift + log_sum))
    }
}

fn select<T: Logit>(logits: &[T], block_maxima: &[T], k: usize) -> Vec<(usize, f64)> {
    if k == 0 {
        return Vec::new();
    }
    // At least k logits reach the k-th largest block maximum.
    let mut maxima = block_maxima.to_vec();
    let floor = match k <= maxima.len() {
        true => *maxima.select_nth_unstable_by(k - 1, |&a, &b| b.into().total_cmp(&a.into())).1,
        false => T::MASKED,
    };
    let (mut best, mut ties) = (Vec::with_capacity(2 * k), 0);
    for (position, (block, &max)) in logits.chunks(BLOCK).zip(block_maxima).enumerate() {
        if max < floor || (max == floor && ties == k) {
            continue;
        }
        for (row, lanes) in block.chunks(LANES).enumerate() {
            if lanes.iter().fold(true, |all, &logit| all & (logit < floor)) {
                continue;
            }
            for (lane, &logit) in lanes.iter().enumerate() {
                let logit = larger(T::MASKED, logit);
                if logit >= floor && (logit > floor || ties < k) {
                    ties += usize::from(logit == floor);
                    // Adding zero turns -0.0 into 0.0, which it ties with.
                    best.push((position * BLOCK + row * LANES + lane, logit.into() + 0.0));
                }
            }
        }
    }
    let better = |a: &(usize, f64), b: &(usize, f64)| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0));
    if best.len() > k {
        best.select_nth_unstable_by(k, better);
        best.truncate(k);
    }
    best.sort_unstable_by(better);
    best
}
