# Makes FILE, a program or a library, look for libraries in the lib folder beside its own.
file(RPATH_SET FILE "${FILE}" NEW_RPATH "$ORIGIN/../lib")
