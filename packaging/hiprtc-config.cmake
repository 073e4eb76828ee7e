# Gives the target and the variables that ROCm's package of this name does.
get_filename_component(_hiprtc_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
set(hiprtc_INCLUDE_DIR "${_hiprtc_prefix}/include/hiprtc-rs")
set(hiprtc_INCLUDE_DIRS "${hiprtc_INCLUDE_DIR}")
set(hiprtc_LIB_INSTALL_DIR "${_hiprtc_prefix}/lib/hiprtc-rs")
set(hiprtc_LIBRARIES hiprtc::hiprtc)
set(hiprtc_LIBRARY hiprtc::hiprtc)
unset(_hiprtc_prefix)

if(NOT TARGET hiprtc::hiprtc)
  add_library(hiprtc::hiprtc SHARED IMPORTED)
  set_target_properties(hiprtc::hiprtc PROPERTIES
    IMPORTED_LOCATION "${hiprtc_LIB_INSTALL_DIR}/libhiprtc.so.7"
    IMPORTED_SONAME libhiprtc.so.7
    INTERFACE_INCLUDE_DIRECTORIES "${hiprtc_INCLUDE_DIR}")
endif()
