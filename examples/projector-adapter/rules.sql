CREATE SERVICE INTERFACE projector {
  FUNCTION isOn()                : (is_on BOOLEAN)
  ACTION   power(wanted BOOLEAN) : (done BOOLEAN) AT LEAST ONCE
};

CREATE SERVICE auditorium IMPLEMENTS projector USING pjlink WITH (address = env('PROJECTOR'));
