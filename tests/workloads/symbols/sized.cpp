// Symbols of known sizes. -DGROWN adds to one of them, and adds another.
#ifdef GROWN
extern const char table[5000] = {1};
extern "C" int added(int n) { return n * 7; }
#else
extern const char table[3000] = {1};
#endif

char zeroed[100000];

namespace img {
template <class T> T blur(T value) { return value * value + 1; }
template int blur(int);
template double blur(double);
}

extern "C" int original(int n) { return n + 1; }
extern "C" int __alias(int) __attribute__((alias("original")));
