// What a CUDA worker computes with code of its own. NVRTC compiles this at start, with BF16 defined or not.

// The bits of an f16, or of a bf16.
typedef unsigned short Half;
typedef long long Index;

#define INFINITE __int_as_float(0x7f800000)
#define KERNEL extern "C" __global__ void
#define FOR_EACH(index, count) \
  for (Index index = (Index)blockIdx.x * blockDim.x + threadIdx.x; index < (count); index += (Index)gridDim.x * blockDim.x)

__device__ float fromF16(Half bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

__device__ float fromBf16(Half bits) { return __uint_as_float((unsigned)bits << 16); }

#ifdef BF16
#define HALF_TYPE "bf16"
#define LARGEST 3.38e38f
#define widen fromBf16
#else
#define HALF_TYPE "f16"
#define LARGEST 65504.0f
#define widen fromF16
#endif

__device__ Half narrow(float value) {
  Half bits;
  asm("cvt.rn." HALF_TYPE ".f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}

// `from` holds, from the `first` on, the values of matrices whose cells are runs of `run` values. `to` gets each matrix
// transposed. With one row it is a copy.
#define NARROW(name, Stored, read) \
  KERNEL name(const Stored* from, Half* to, Index count, Index first, Index rows, Index columns, Index run) { \
    FOR_EACH(at, count) { \
      const Index cell = (first + at) / run, within = cell % (rows * columns); \
      to[(cell - within + within % columns * rows + within / columns) * run + (first + at) % run] = narrow(read(from[at])); \
    } \
  }
NARROW(narrowF32, float, float)
NARROW(narrowF16, Half, fromF16)
NARROW(narrowBF16, Half, fromBf16)

KERNEL widenAll(const Half* from, float* to, Index count) { FOR_EACH(at, count) to[at] = widen(from[at]); }

// The pool is [plane, token, kv head, head size], and a block that travels is [plane, kv head, token, head size].
// This gives the place of such a block's value, counted from the block's first in the pool.
__device__ Index placeInPool(Index at, Index planeLength, int tokens, int heads, int headSize) {
  const int within = at % headSize, token = at / headSize % tokens, head = at / headSize / tokens % heads;
  return at / headSize / tokens / heads * planeLength + (token * heads + head) * headSize + within;
}

KERNEL readBlock(const Half* pool, float* block, Index count, Index planeLength, int tokens, int heads, int headSize) {
  FOR_EACH(at, count) block[at] = widen(pool[placeInPool(at, planeLength, tokens, heads, headSize)]);
}

KERNEL writeBlock(Half* pool, const float* block, Index count, Index planeLength, int tokens, int heads, int headSize) {
  FOR_EACH(at, count) {
    const float value = block[at];
    const float kept = fabsf(value) > LARGEST ? copysignf(LARGEST, value) : value;
    pool[placeInPool(at, planeLength, tokens, heads, headSize)] = narrow(kept);
  }
}

// These two work on `length` values of every plane.
KERNEL copyInPlanes(const Half* from, Half* to, Index count, Index planeLength, Index length) {
  FOR_EACH(at, count) {
    const Index place = at / length * planeLength + at % length;
    to[place] = from[place];
  }
}

KERNEL zeroNonFinite(Half* values, Index count, Index planeLength, Index length) {
  FOR_EACH(at, count) {
    const Index place = at / length * planeLength + at % length;
    if (!isfinite(widen(values[place]))) values[place] = 0;
  }
}

// A token of -1 - row stands for what that row of the previous pass picked.
KERNEL feedPicks(int* tokens, const int* picks, Index count) {
  FOR_EACH(at, count) if (tokens[at] < 0) tokens[at] = max(picks[-1 - tokens[at]], 0);
}

// What one thread reads at once.
struct __align__(16) Vector {
  Half values[8];
  __device__ float operator[](int index) const { return widen(values[index]); }
};
#define FOR_EACH_VALUE(index) _Pragma("unroll") for (int index = 0; index < 8; index++)

// Splits packed projections, and gives each query and key its RMS norm, if there are scales, and its rotation.
// `lanes` threads of one warp share a head. Each takes a vector of its first half, and that of the second half.
KERNEL rotate(const Vector* packed, const int* positions, const Vector* cosines, const Vector* sines,
              const Vector* queryScale, const Vector* keyScale, Vector* queries, Vector* keys, Vector* values,
              Index count, int heads, int kvHeads, int headSize, int lanes, float epsilon) {
  const int half = headSize / 16;
  FOR_EACH(at, count) {
    const int lane = (int)at % lanes, row = (int)at / lanes;
    const int token = row / (heads + 2 * kvHeads), head = row % (heads + 2 * kvHeads);
    const bool isQuery = head < heads, isValue = head >= heads + kvHeads;
    Vector low = {}, high = {};
    if (lane < half) low = packed[2 * half * row + lane], high = packed[2 * half * row + half + lane];

    float squares = 0;
    FOR_EACH_VALUE(index) squares += low[index] * low[index] + high[index] * high[index];
    const unsigned sharers = ((1u << lanes) - 1) << (threadIdx.x % 32 - lane);
    for (int apart = lanes / 2; apart > 0; apart /= 2) squares += __shfl_xor_sync(sharers, squares, apart);
    if (lane >= half) continue;

    if (!isValue) {
      const Vector* scale = isQuery ? queryScale : keyScale;
      const Vector cosine = cosines[positions[token] * half + lane], sine = sines[positions[token] * half + lane];
      Vector lowScale = {}, highScale = {};
      if (scale) lowScale = scale[lane], highScale = scale[half + lane];
      const float inverse = rsqrtf(squares / headSize + epsilon);
      FOR_EACH_VALUE(index) {
        const float x = scale ? low[index] * inverse * lowScale[index] : low[index];
        const float y = scale ? high[index] * inverse * highScale[index] : high[index];
        low.values[index] = narrow(x * cosine[index] - y * sine[index]);
        high.values[index] = narrow(y * cosine[index] + x * sine[index]);
      }
    }
    Vector* to = isQuery ? queries + 2 * half * (token * heads + head)
                         : (isValue ? values : keys) + 2 * half * (token * kvHeads + (head - heads) % kvHeads);
    to[lane] = low;
    to[half + lane] = high;
  }
}

KERNEL swiglu(const Vector* both, Vector* to, Index count, int width) {
  FOR_EACH(at, count) {
    const Index first = at + (int)at / width * (Index)width;
    const Vector gate = both[first], up = both[first + width];
    Vector product;
    FOR_EACH_VALUE(index) product.values[index] = narrow(__fdividef(gate[index], 1 + __expf(-gate[index])) * up[index]);
    to[at] = product;
  }
}

// The rest is `sample` of sampling/sampler.ts, with one block of threads for a row. It draws with the same noise.

#define THREADS 1024
#define NEGLIGIBLE_LOG_WEIGHT -23.0f
#define FOR_EACH_LOGIT(id) _Pragma("unroll 8") for (int id = threadIdx.x; id < size; id += THREADS)

// As batch.ts writes it. A temperature of 0 is greedy, and a topK of 0 keeps all.
struct Sampling {
  float temperature, topP, leastLogWeight;
  int topK;
  unsigned keyLow, keyHigh;
};

struct Scored {
  float score;
  int id;
};

struct Sum {
  __device__ Scored operator()(Scored a, Scored b) const { return {a.score + b.score, 0}; }
};

struct Best {
  __device__ Scored operator()(Scored a, Scored b) const {
    return b.score > a.score || (b.score == a.score && b.id < a.id) ? b : a;
  }
};

// Gives every thread the result. There are as many warps as a warp has threads.
template <typename Combine>
__device__ Scored reduce(Scored own, Combine combine) {
  __shared__ Scored ofWarp[32];
  for (int round = 0; round < 2; round++) {
    for (int apart = 16; apart > 0; apart /= 2) {
      own = combine(own, Scored{__shfl_xor_sync(~0u, own.score, apart), __shfl_xor_sync(~0u, own.id, apart)});
    }
    if (round == 0 && threadIdx.x % 32 == 0) ofWarp[threadIdx.x / 32] = own;
    __syncthreads();
    if (round == 0) own = ofWarp[threadIdx.x % 32];
  }
  return own;
}

__device__ unsigned mix32(unsigned bits) {
  bits = (bits ^ (bits >> 16)) * 0x85ebca6bu;
  bits = (bits ^ (bits >> 13)) * 0xc2b2ae35u;
  return bits ^ (bits >> 16);
}

__device__ float gumbel(const Sampling& sampling, int id) {
  const unsigned bits = mix32(mix32(id ^ sampling.keyLow) + sampling.keyHigh);
  return -logf(-log1pf(-(bits + 0.5f) * 0x1p-32f));
}

// The 16-bit floats in their order, from the most negative.
__device__ float ofRank(unsigned rank) { return widen(rank & 0x8000 ? rank ^ 0x8000 : ~rank); }

// One row of logits. A thread whose own logits are all below a floor skips the scan, so few threads read twice.
struct Row {
  const Half* logits;
  int size;
  float ownPeak, peak, temperature;

  __device__ float kthLargest(int k) const {
    unsigned rank = 0;
    for (unsigned bit = 0x8000; bit > 0; bit /= 2) {
      const float floor = ofRank(rank | bit);
      float count = __syncthreads_count(ownPeak >= floor);
      if (count > 0 && count < k) {
        count = 0;
        if (ownPeak >= floor) FOR_EACH_LOGIT(id) count += widen(logits[id]) >= floor;
        count = reduce({count, 0}, Sum()).score;
      }
      if (count >= k) rank |= bit;
    }
    return ofRank(rank);
  }

  __device__ float weightFrom(float floor) const {
    float weight = 0;
    if (ownPeak >= floor) FOR_EACH_LOGIT(id) {
      const float logit = widen(logits[id]);
      if (logit >= floor) weight += expf((logit - peak) / temperature);
    }
    return reduce({weight, 0}, Sum()).score;
  }

  __device__ int drawFrom(float floor, const Sampling& sampling) const {
    Scored winner = {-INFINITE, size};
    if (ownPeak >= floor) FOR_EACH_LOGIT(id) {
      const float logit = widen(logits[id]);
      if (logit >= floor) winner = Best()(winner, {(logit - peak) / temperature + gumbel(sampling, id), id});
    }
    return reduce(winner, Best()).id;
  }
};

__device__ int pick(const Half* logits, int size, const Sampling& sampling) {
  Scored own = {-INFINITE, size};
  FOR_EACH_LOGIT(id) {
    const float logit = widen(logits[id]);
    own = Best()(own, {isnan(logit) ? INFINITE : logit, id});
  }
  const Scored best = reduce(own, Best());
  if (!isfinite(best.score)) return -1;
  if (sampling.temperature == 0) return best.id;

  const Row row = {logits, size, own.score, best.score, sampling.temperature};
  const float kth = sampling.topK > 0 ? row.kthLargest(sampling.topK) : -INFINITE;
  int winner = row.drawFrom(fmaxf(kth, row.peak + sampling.leastLogWeight * row.temperature), sampling);
  if (sampling.topP >= 1 || winner == best.id) return winner;
  const float nucleus = sampling.topP * row.weightFrom(fmaxf(kth, row.peak + NEGLIGIBLE_LOG_WEIGHT * row.temperature));
  while (widen(logits[winner]) < row.peak) {
    const float above = nextafterf(widen(logits[winner]), INFINITE);
    if (row.weightFrom(above) < nucleus) break;
    winner = row.drawFrom(above, sampling);
  }
  return winner;
}

// Picks among the first `size` of each row's logits. A row that is not all numbers gets -1.
KERNEL __launch_bounds__(THREADS) sample(const Half* logits, Index width, int size, const Sampling* rows, int* picks) {
  const Sampling sampling = rows[blockIdx.x];
  const int token = pick(logits + blockIdx.x * width, size, sampling);
  if (threadIdx.x == 0) picks[blockIdx.x] = token;
}
