-- The SoCQ paper's tables 2 to 5, in its own spelling, with STREAM for table 3's TABLE.

TABLE phone( id INTEGER, owner CHAR(10), number CHAR(12))

STREAM sensor( id INTEGER, accel_x FLOAT, location BYTE)

SERVICE INTERFACE cameraInterface {
  FUNCTION checkCoverage( target BYTE ) : ( status BOOLEAN )
  FUNCTION checkCost( target BYTE ) : ( status FLOAT )
  FUNCTION takePhoto( target BYTE ) : ( result BLOB )
}

VIRTUAL TABLE camera ( id INTEGER, location BYTE VIRTUAL, coverage BOOLEAN VIRTUAL,
                       cost FLOAT VIRTUAL, photo BLOB VIRTUAL )

BINDING PATTERNS FOR camera USING cameraInterface {
  FUNCTION checkCoverage( location ) : ( coverage )
  FUNCTION checkCost( location ) : ( cost )
  FUNCTION takePhoto( location ) : ( photo )
}
