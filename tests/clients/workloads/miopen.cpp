/* One training step of a small convolutional network, through MIOpen's C API. */
#define MIOPEN_BETA_API 1
#include <assert.h>
#include <miopen/miopen.h>

#define OK(call) assert((call) == 0)

typedef miopenTensorDescriptor_t Tensor;

static miopenHandle_t handle;
static float one = 1, zero = 0;
/* Kernels do nothing here, so one buffer stands for all. */
static void* data;
static const size_t DATA_SIZE = 1 << 30;

static Tensor tensor(miopenDataType_t type, int n, int c, int h, int w) {
  Tensor tensor;
  OK(miopenCreateTensorDescriptor(&tensor));
  OK(miopenSet4dTensorDescriptor(tensor, type, n, c, h, w));
  return tensor;
}

/* MIOpen's search always tries its naive solver, which is this one. */
static void convolve(Tensor x, Tensor filter, Tensor y) {
  enum { NAIVE_FORWARD = 85 };
  miopenConvolutionDescriptor_t convolution;
  OK(miopenCreateConvolutionDescriptor(&convolution));
  OK(miopenInitConvolutionDescriptor(convolution, miopenConvolution, 1, 1, 1, 1, 1, 1));
  OK(miopenConvolutionForwardImmediate(handle, filter, data, x, data, convolution, y, data, data,
                                       DATA_SIZE, NAIVE_FORWARD));
}

static void normalise(Tensor x) {
  Tensor scale;
  OK(miopenCreateTensorDescriptor(&scale));
  OK(miopenDeriveBNTensorDescriptor(scale, x, miopenBNSpatial));
  OK(miopenBatchNormalizationForwardTraining(handle, miopenBNSpatial, &one, &zero, x, data, x, data,
                                             scale, data, data, 0.1, data, data, 1e-5, data, data));
  OK(miopenBatchNormalizationForwardInference(handle, miopenBNSpatial, &one, &zero, x, data, x,
                                              data, scale, data, data, data, data, 1e-5));
  OK(miopenBatchNormalizationBackward(handle, miopenBNSpatial, &one, &zero, &one, &zero, x, data, x,
                                      data, x, data, scale, data, data, data, 1e-5, data, data));
}

static void normalise_layer(Tensor x, Tensor weight, Tensor mean) {
  OK(miopenLayerNormForward(handle, MIOPEN_WEIGHT_BIAS, x, data, weight, data, weight, data, 1e-5, 1,
                            x, data, mean, data, mean, data));
}

static void pool(miopenPoolingMode_t mode, Tensor x, Tensor y) {
  miopenPoolingDescriptor_t pooling;
  OK(miopenCreatePoolingDescriptor(&pooling));
  OK(miopenSet2dPoolingDescriptor(pooling, mode, 2, 2, 0, 0, 2, 2));
  OK(miopenPoolingForward(handle, pooling, &one, x, data, &zero, y, data, true, data, DATA_SIZE));
  OK(miopenPoolingBackward(handle, pooling, &one, y, data, y, data, x, data, &zero, x, data, data));
}

static void reduce(miopenReduceTensorOp_t operation, Tensor x, Tensor y) {
  miopenReduceTensorDescriptor_t reduction;
  OK(miopenCreateReduceTensorDescriptor(&reduction));
  OK(miopenSetReduceTensorDescriptor(reduction, operation, miopenFloat, MIOPEN_NOT_PROPAGATE_NAN,
                                     MIOPEN_REDUCE_TENSOR_NO_INDICES, MIOPEN_32BIT_INDICES));
  OK(miopenReduceTensor(handle, reduction, NULL, 0, data, DATA_SIZE, &one, x, data, &zero, y, data));
}

int main(void) {
  OK(hipMalloc(&data, DATA_SIZE));
  OK(miopenCreate(&handle));
  for (int channels = 16, side = 112; side >= 14; channels *= 2, side /= 2) {
    Tensor x = tensor(miopenFloat, 16, channels, side, side);
    convolve(x, tensor(miopenFloat, channels, channels, 3, 3), x);
    normalise(x);
    pool(side > 14 ? miopenPoolingMax : miopenPoolingAverage, x,
         tensor(miopenFloat, 16, channels, side / 2, side / 2));
  }
  Tensor features = tensor(miopenFloat, 16, 128, 7, 7);
  normalise_layer(features, tensor(miopenFloat, 1, 128, 7, 7), tensor(miopenFloat, 16, 1, 1, 1));
  reduce(MIOPEN_REDUCE_TENSOR_AVG, features, tensor(miopenFloat, 16, 128, 1, 1));
  reduce(MIOPEN_REDUCE_TENSOR_MAX, features, tensor(miopenFloat, 16, 1, 7, 7));
  reduce(MIOPEN_REDUCE_TENSOR_NORM2, features, tensor(miopenFloat, 1, 1, 1, 1));
  return miopenDestroy(handle);
}
