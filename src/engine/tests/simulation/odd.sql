SELECT ISTREAM s.job, c.photo FROM wanted s, camera c WHERE SHOOTS AND ASKS AND c.covers;

SELECT DSTREAM s.job, best.photo FROM wanted s LEFT JOIN camera c ON SHOOTS AND ASKS
GROUP BY s.job COLLAPSE (c.photo) INTO best USING c.price;

SELECT RSTREAM s.job, c.photo FROM motion s [RANGE 4 SECONDS SLIDE 2 SECONDS], camera c WHERE SHOOTS;

SELECT ISTREAM s.job, best.photo FROM wanted s LEFT JOIN camera c ON SHOOTS AND ASKS AND c.covers
GROUP BY s.job COLLAPSE (c.photo) INTO best USING c.price HELD FOR 1 SECOND THROTTLE 2 SECONDS;

SELECT ISTREAM s.job, best.photo FROM motion s [PARTITION BY place ROWS 1], camera c WHERE SHOOTS AND ASKS
GROUP BY s.job COLLAPSE (c.photo) INTO best USING c.price;

SELECT s.job, c.photo FROM wanted s, camera c WHERE SHOOTS
UNION ALL (SELECT s.job, c.photo FROM wanted s, camera c WHERE SHOOTS AND ASKS AND c.covers HELD FOR 1 SECOND);

SELECT s.job, c.photo FROM motion s, camera c WHERE SHOOTS
UNION ALL SELECT s.job, c.price FROM motion s, camera c WHERE c.asker = 'odd' AND c.place = s.place AND ASKS;

SELECT s.place, count(*), max(c.photo) FROM motion s [RANGE 3 SECONDS], camera c WHERE SHOOTS GROUP BY s.place;

SELECT DISTINCT s.place, c.photo % 100 FROM motion s [RANGE 3 SECONDS] LEFT JOIN camera c ON SHOOTS;

SELECT r.job, p.receipt FROM (SELECT s.job, c.photo FROM motion s, camera c WHERE SHOOTS) r [RANGE 2 SECONDS]
LEFT JOIN pager p ON p.asker = 'odd' AND p.job = r.job AND p.photo = r.photo;

SELECT s.job, c.photo, lag(c.photo) OVER (PARTITION BY c.id) FROM motion s, camera c WHERE SHOOTS;

SELECT s.job, c.photo FROM every(9 SECONDS), wanted s, camera c WHERE SHOOTS AND ASKS AND c.covers;

SELECT s.job, best.photo FROM motion s [RANGE 2 SECONDS] JOIN wanted w ON w.place = s.place
LEFT JOIN camera c ON SHOOTS AND ASKS GROUP BY s.job COLLAPSE (c.photo) INTO best USING c.price HAVING max(c.price) > 0;

SELECT s.job, best.photo FROM motion s, camera c WHERE SHOOTS AND ASKS
AND c.price NOT IN (SELECT level FROM motion [RANGE 1 SECOND])
GROUP BY s.job COLLAPSE (c.photo) INTO best USING c.price THROTTLE 1 SECOND;
