/* Plans the transforms of a signal-processing program and of a spectral solver. */
#include <assert.h>
#include <stddef.h> /* rocfft.h needs it. */

#include <rocfft/rocfft.h>

static const struct {
  rocfft_transform_type type;
  rocfft_precision precision;
  size_t dimensions, lengths[3];
} TRANSFORMS[] = {
    {rocfft_transform_type_complex_forward, rocfft_precision_single, 1, {256}},
    {rocfft_transform_type_complex_inverse, rocfft_precision_single, 1, {256}},
    {rocfft_transform_type_complex_forward, rocfft_precision_single, 1, {1000}},
    {rocfft_transform_type_complex_forward, rocfft_precision_double, 1, {4096}},
    {rocfft_transform_type_complex_forward, rocfft_precision_single, 1, {65536}},
    {rocfft_transform_type_complex_forward, rocfft_precision_single, 1, {1009}},
    {rocfft_transform_type_real_forward, rocfft_precision_single, 1, {2048}},
    {rocfft_transform_type_real_inverse, rocfft_precision_single, 1, {2048}},
    {rocfft_transform_type_complex_forward, rocfft_precision_single, 2, {512, 512}},
    {rocfft_transform_type_real_forward, rocfft_precision_single, 2, {640, 480}},
    {rocfft_transform_type_real_inverse, rocfft_precision_single, 2, {640, 480}},
    {rocfft_transform_type_complex_forward, rocfft_precision_double, 3, {64, 64, 64}},
    {rocfft_transform_type_real_forward, rocfft_precision_double, 3, {96, 96, 96}},
    {rocfft_transform_type_real_inverse, rocfft_precision_double, 3, {96, 96, 96}},
};

int main(void) {
  assert(rocfft_setup() == rocfft_status_success);
  for (size_t i = 0; i < sizeof TRANSFORMS / sizeof *TRANSFORMS; i++) {
    rocfft_plan plan = NULL;
    assert(rocfft_plan_create(&plan, rocfft_placement_notinplace, TRANSFORMS[i].type,
                              TRANSFORMS[i].precision, TRANSFORMS[i].dimensions,
                              TRANSFORMS[i].lengths, 8, NULL) == rocfft_status_success);
    rocfft_plan_destroy(plan);
  }
  return rocfft_cleanup();
}
