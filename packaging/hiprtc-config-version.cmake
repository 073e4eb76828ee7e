# Projects ask for a version of HIP. This one library serves all of them, up to the newest named here.
set(PACKAGE_VERSION 10)
if(NOT PACKAGE_FIND_VERSION_MAJOR GREATER PACKAGE_VERSION)
  set(PACKAGE_VERSION_COMPATIBLE TRUE)
endif()
