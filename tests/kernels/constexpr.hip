constexpr unsigned hash(const char* text) { return *text ? *text + 31 * hash(text + 1) : 7; }
enum class Mode : char { Low, High };
struct Flags { unsigned ready : 1, count : 9; Mode mode; };
static_assert(hash("ab") != hash("ba"), "order matters");
__global__ void stamp(Flags* flags, unsigned* out) { *out = hash("kernel") + flags->count + (flags->mode == Mode::High); }
