add_subdirectory(berth)
add_subdirectory(berth-opt)
add_subdirectory(package)
add_subdirectory(dev/reference)
